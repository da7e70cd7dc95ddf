// Finds the command that runs torchlint for a workspace folder. It needs nothing of VS Code.

const { execFile } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");

const IS_WINDOWS = process.platform === "win32";
const START_MILLISECONDS = 60_000;

// `python -m` looks for modules in its working directory and on PYTHONPATH first. Neither may be the checked project,
// whose `click.py` or `torchlint/` would run.
const SPAWN_OPTIONS = { cwd: __dirname, env: { ...process.env, PYTHONPATH: "" } };

class NotFound extends Error {}

function isFile(file) {
  return fs.existsSync(file) && fs.statSync(file).isFile();
}

function pythonIn(environment) {
  const places = IS_WINDOWS ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
  return places.map((each) => path.join(environment, each)).find(isFile);
}

function onPath(name, variables) {
  const folders = (variables.PATH ?? "").split(path.delimiter).filter((each) => path.isAbsolute(each));
  return folders.map((each) => path.join(each, IS_WINDOWS && !path.extname(name) ? `${name}.exe` : name)).find(isFile);
}

/** The interpreter that a setting names: a file, an environment's folder, or a command on PATH. */
function interpreterAt(name, folder, variables) {
  const base = folder ?? os.homedir();
  const expanded = name.replace(/^~(?=[\\/])/, os.homedir).replaceAll("${workspaceFolder}", () => base);
  const file = path.resolve(base, expanded);
  return (path.basename(expanded) === expanded && onPath(expanded, variables)) || pythonIn(file) || file;
}

/** The commands to try, best first. `selected` is the Python extension's choice. */
function candidates({ setting, selected, folder, variables = process.env }) {
  const asModule = (python) => python && { command: python, args: ["-m", "torchlint"] };
  if (setting) {
    return [asModule(interpreterAt(setting, folder, variables))];
  }
  const script = onPath("torchlint", variables);
  const asTool = script && { command: script, args: [] };
  if (selected) {
    return [asModule(interpreterAt(selected, folder, variables)), asTool].filter(Boolean);
  }
  const own = folder ? [".venv", "venv"].map((each) => path.join(folder, each)) : [];
  const environments = [...own, variables.VIRTUAL_ENV, variables.CONDA_PREFIX].filter(Boolean);
  const python = onPath("python3", variables) ?? onPath("python", variables);
  return [...environments.map(pythonIn).map(asModule), asTool, asModule(python)].filter(Boolean);
}

/** The first candidate that runs, with its version. Rejects with NotFound, which says what is wrong with the best. */
async function firstWorking(commands, log) {
  const problems = [];
  for (const { command, args } of commands) {
    try {
      const options = { ...SPAWN_OPTIONS, timeout: START_MILLISECONDS };
      const { stdout } = await promisify(execFile)(command, [...args, "--version"], options);
      const version = /^torchlint (\S+)/m.exec(stdout)?.[1];
      if (version) {
        return { command, args, version };
      }
      problems.push(`${command} didn't run torchlint. It must be a Python interpreter.`);
    } catch (error) {
      problems.push(problemWith(command, error));
    }
    log(problems.at(-1));
  }
  throw new NotFound(problems[0] ?? "No Python was found. Select an interpreter, or set torchlint.interpreter.");
}

function problemWith(command, error) {
  if (error.code === "ENOENT") {
    return `There is no Python at ${command}. Select another interpreter.`;
  }
  const lastLine = (error.stderr?.trim() || error.message).split("\n").at(-1);
  if (/No module named '?torchlint'?$/.test(lastLine)) {
    const install = `${/\s/.test(command) ? `"${command}"` : command} -m pip install PATH_TO_A_CLONE`;
    return `torchlint isn't installed in this Python environment. It isn't on PyPI, so install it from its repository: ${install}`;
  }
  return `${command} couldn't run torchlint: ${lastLine}`;
}

module.exports = { NotFound, SPAWN_OPTIONS, candidates, firstWorking };
