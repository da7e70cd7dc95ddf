// Keeps one server running for each Python environment that the workspace's folders use.

const { setTimeout } = require("node:timers/promises");
const vscode = require("vscode");
const { newClient } = require("./client");
const { NotFound, candidates, firstWorking } = require("./finding");
const { pythonEnvironments, selectedInterpreter } = require("./python");

// A client passes on the change that restarts it, and reports an error if it has been stopped by then.
const SETTLING_MILLISECONDS = 200;

let output, status, environments;
let clients = [];
let work = Promise.resolve();
let isRestartQueued = false;

const log = (line) => output.info(line);

async function activate(context) {
  output = vscode.window.createOutputChannel("torchlint", { log: true });
  status = vscode.languages.createLanguageStatusItem("torchlint", { language: "python" });
  status.name = "torchlint";
  status.command = { title: "Show Output", command: "torchlint.showOutput" };
  context.subscriptions.push(
    output,
    status,
    vscode.commands.registerCommand("torchlint.restart", restart),
    vscode.commands.registerCommand("torchlint.showOutput", () => output.show()),
    vscode.workspace.onDidChangeWorkspaceFolders(restart),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("torchlint.interpreter") || event.affectsConfiguration("torchlint.enable")) {
        restart();
      }
    }),
  );
  const followPython = async () => {
    if (!environments && (environments = await pythonEnvironments(log))) {
      context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
      return true;
    }
    return false;
  };
  await followPython();
  context.subscriptions.push(vscode.extensions.onDidChange(async () => (await followPython()) && restart()));
  await restart();
}

function deactivate() {
  return work.then(stop);
}

function restart() {
  if (!isRestartQueued) {
    isRestartQueued = true;
    work = work
      .then(() => setTimeout(SETTLING_MILLISECONDS))
      .then(stop)
      .then(() => (isRestartQueued = false))
      .then(start)
      .catch((error) => output.error(error));
  }
  return work;
}

async function stop() {
  await Promise.allSettled(clients.splice(0).map((client) => client.dispose()));
}

async function start() {
  const folders = vscode.workspace.workspaceFolders?.length ? vscode.workspace.workspaceFolders : [undefined];
  const enabled = folders.filter((folder) => settingsOf(folder).get("enable"));
  const servers = new Map();
  const problems = new Set();
  for (const folder of enabled) {
    try {
      const found = await findFor(folder);
      log(`${folder?.name ?? "No folder"}: torchlint ${found.version}, from ${found.command}`);
      servers.set(found.command, { ...found, folders: [...(servers.get(found.command)?.folders ?? []), folder] });
    } catch (error) {
      if (!(error instanceof NotFound)) {
        throw error;
      }
      problems.add(error.message);
    }
  }
  // A file that is in no folder goes with the first that has a server.
  const first = [...servers.values()][0]?.folders[0];
  clients = [...servers.values()].map((server) => {
    const uris = server.folders.map((folder) => folder?.uri.toString());
    const owns = (uri) => uris.includes((vscode.workspace.getWorkspaceFolder(uri) ?? first)?.uri.toString());
    return newClient(server, owns, output);
  });
  showStatus([...servers.values()], [...problems]);
  problems.forEach(complain);
  await Promise.allSettled(clients.map((client) => client.start())); // a client reports its own failure
}

function settingsOf(folder) {
  return vscode.workspace.getConfiguration("torchlint", folder?.uri ?? null);
}

async function findFor(folder) {
  const setting = settingsOf(folder).get("interpreter");
  const selected = setting ? undefined : await selectedInterpreter(environments, folder?.uri);
  return firstWorking(candidates({ setting, selected, folder: folder?.uri.fsPath }), log);
}

function showStatus(servers, problems) {
  const versions = new Set(servers.map((server) => server.version));
  status.text = `torchlint ${[...versions].join(", ") || (problems.length ? "not found" : "off")}`;
  status.detail = servers.map((server) => server.command).join(", ");
  status.severity = vscode.LanguageStatusSeverity[problems.length ? "Warning" : "Information"];
}

async function complain(problem) {
  const isOverridden = [undefined, ...(vscode.workspace.workspaceFolders ?? [])].some((folder) =>
    settingsOf(folder).get("interpreter"),
  );
  const actions = {
    "Select Interpreter":
      environments && !isOverridden
        ? ["python.setInterpreter"]
        : ["workbench.action.openSettings", "torchlint.interpreter"],
    "Try Again": ["torchlint.restart"],
    "Show Output": ["torchlint.showOutput"],
  };
  // A notification makes a link, even to a command, of `[text](target)` in a path.
  const choice = await vscode.window.showWarningMessage(problem.replaceAll("](", "] ("), ...Object.keys(actions));
  if (choice) {
    await vscode.commands.executeCommand(...actions[choice]);
  }
}

module.exports = { activate, deactivate };
