const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { after, test } = require("node:test");

const root = fs.mkdtempSync(path.join(os.tmpdir(), "torchlint-"));
const at = (...parts) => path.join(root, ...parts);
const folder = at("project");
const posix = { skip: process.platform === "win32" };

// As when the editor is started from a shell that has the project on its PYTHONPATH.
process.env.PYTHONPATH = folder;
const { NotFound, candidates, firstWorking } = require("../src/finding");

function write(name, text = "") {
  fs.mkdirSync(path.dirname(at(name)), { recursive: true });
  fs.writeFileSync(at(name), text, { mode: 0o755 });
}

write("project/.venv/bin/python", "#!/bin/sh\necho 'ImportError: no libcst' >&2; exit 1");
write("project/torchlint/__init__.py", `open(${JSON.stringify(at("ran"))}, "w")`);
write("project/bin/torchlint");
write("conda/bin/python", "#!/bin/sh\necho something else");
write("tools/python3");
write("tools/torchlint", "#!/bin/sh\necho torchlint 1.2.3");
process.chdir(folder);
after(() => fs.rmSync(root, { recursive: true }));

const variables = { PATH: ["bin", at("tools")].join(path.delimiter), CONDA_PREFIX: at("conda") };
const commands = (choices) => candidates({ folder, variables, ...choices }).map((each) => each.command);
const find = (choices) => firstWorking(candidates({ folder, variables, ...choices }), () => {});

test("the search goes from the folder's environment to PATH, less its relative entries", posix, () => {
  const expected = ["project/.venv/bin/python", "conda/bin/python", "tools/torchlint", "tools/python3"];
  assert.deepEqual(commands({}), expected.map((each) => at(each)));
  assert.deepEqual(commands({ folder: undefined }), commands({}).slice(1));
});

test("the selected interpreter replaces the search, but for a torchlint on PATH", posix, () => {
  assert.deepEqual(commands({ selected: at("conda/bin/python") }), [at("conda/bin/python"), at("tools/torchlint")]);
});

test("the setting is all that is tried", posix, () => {
  const spellings = {
    ".venv": at("project/.venv/bin/python"),
    "${workspaceFolder}/.venv/bin/python": at("project/.venv/bin/python"),
    "../conda": at("conda/bin/python"),
    python3: at("tools/python3"),
    "~/no/python": path.join(os.homedir(), "no/python"),
  };
  for (const [setting, expected] of Object.entries(spellings)) {
    assert.deepEqual(commands({ setting, selected: at("conda/bin/python") }), [expected]);
  }
});

test("the first command that answers as torchlint is taken", posix, async () => {
  assert.deepEqual(await find({}), { command: at("tools/torchlint"), args: [], version: "1.2.3" });
});

test("each failure names its cause", posix, async () => {
  await assert.rejects(find({ setting: ".venv" }), /couldn't run torchlint: ImportError: no libcst$/);
  await assert.rejects(find({ setting: "../conda" }), /must be a Python interpreter/);
  await assert.rejects(find({ setting: "gone/python" }), /There is no Python at .*gone/);
  await assert.rejects(find({ folder: undefined, variables: {} }), NotFound);
});

test("an environment without torchlint is told how to get it, and the project's own isn't run", posix, async () => {
  execFileSync(process.env.PYTHON ?? "python3", ["-m", "venv", "--without-pip", at("bare env")]);
  await assert.rejects(find({ setting: at("bare env") }), /isn't installed.*bare env.bin.python" -m pip install PATH_/);
  assert.equal(fs.existsSync(at("ran")), false);
});
