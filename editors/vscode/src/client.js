// One server's client. Folders with different environments have different servers, each told only of its own files.

const { LanguageClient } = require("vscode-languageclient/node");
const { SPAWN_OPTIONS } = require("./finding");

const DOCUMENTS = [
  { language: "python", scheme: "file" },
  { language: "python", scheme: "untitled" },
  { notebook: "jupyter-notebook" }, // on save, the first cell is asked for the notebook's fixes, even if it is Markdown
];

function newClient({ command, args }, owns, outputChannel) {
  const ifOwned = (subject, next) => (owns((subject.document ?? subject).uri) ? next(subject) : Promise.resolve());
  return new LanguageClient(
    "torchlint",
    { command, args: [...args, "server"], options: SPAWN_OPTIONS },
    {
      documentSelector: DOCUMENTS,
      outputChannel,
      middleware: { didOpen: ifOwned, didChange: ifOwned, didSave: ifOwned, didClose: ifOwned },
      notebookDocumentOptions: { filterCells: (notebook, cells) => (owns(notebook.uri) ? cells : []) },
    },
  );
}

module.exports = { newClient };
