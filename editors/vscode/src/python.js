// The public API of Microsoft's Python extension, which need not be installed.

const vscode = require("vscode");

/** Its `environments`, or undefined. */
async function pythonEnvironments(log) {
  try {
    return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  } catch (error) {
    log(`The Python extension didn't start: ${error.message}`);
    return undefined;
  }
}

async function selectedInterpreter(environments, resource) {
  const active = environments?.getActiveEnvironmentPath(resource);
  return active && (await environments.resolveEnvironment(active))?.executable.uri?.fsPath;
}

module.exports = { pythonEnvironments, selectedInterpreter };
