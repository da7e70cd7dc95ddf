"""Drives `torchlint server` through a real client. Servers are shared, and each test has a folder of its own."""

import asyncio
import dataclasses
import itertools
import json
import re
import sys
from functools import reduce
from pathlib import Path

import psutil
import pytest
import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities
from samples import LOAD, LOAD_FIXED

from torchlint.config.options import Options

pytestmark = pytest.mark.asyncio(loop_scope="module")

SERVER = ClientServerConfig([sys.executable, "-m", "torchlint", "server"])
AGENT = 'from transformers import AutoModel\nmodel = AutoModel.from_pretrained("m", device_map="auto")\n'
MOVE = 'name = "😀"; model.to("cuda")\n'
Kind = types.NotebookCellKind
versions = itertools.count(1)


def span(line, start, end, end_line=None):
    return types.Range(types.Position(line, start), types.Position(line if end_line is None else end_line, end))


async def start(client, capabilities, root, options=None):
    client.published, client.watchers = [], []
    client.protocol.fm.features[types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS] = lambda p: client.published.append(p)
    client.protocol.fm.features[types.CLIENT_REGISTER_CAPABILITY] = lambda p: client.watchers.extend(p.registrations)
    client.answers, client.refreshes = {}, []  # the settings, by the URI of a folder
    features = client.protocol.fm.features
    features[types.WORKSPACE_CONFIGURATION] = lambda p: [client.answers.get(each.scope_uri) for each in p.items]
    features[types.WORKSPACE_INLAY_HINT_REFRESH] = lambda p: client.refreshes.append(p)
    params = types.InitializeParams(capabilities, root_uri=root.as_uri(), initialization_options=options)
    return await client.initialize_session(params)


@pytest_lsp.fixture(config=SERVER, scope="module", loop_scope="module")
async def code(client: LanguageClient, tmp_path_factory):
    """Counts UTF-16 units, watches files, and has notebooks."""
    capabilities = client_capabilities("visual-studio-code")
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    capabilities.workspace.inlay_hint = types.InlayHintWorkspaceClientCapabilities(refresh_support=True)
    await start(client, capabilities, tmp_path_factory.mktemp("root"))
    yield
    await client.shutdown_session()


@pytest_lsp.fixture(config=SERVER, scope="module", loop_scope="module")
async def neovim(client: LanguageClient, tmp_path_factory):
    """Counts bytes, and watches no files."""
    capabilities = client_capabilities("neovim@v0.11.0")
    capabilities.workspace.did_change_watched_files = None
    options = {"torchlint": {"per-file-ignores": {"ignored_from_the_start.py": ["TL301"]}}}
    result = await start(client, capabilities, tmp_path_factory.mktemp("root"), options)
    assert result.capabilities.position_encoding == "utf-8"
    document = Document(client, (tmp_path_factory.mktemp("start") / "ignored_from_the_start.py").as_uri(), LOAD)
    client.text_document_did_open(types.DidOpenTextDocumentParams(document.item))
    client.first_codes = await document.codes()
    yield
    await client.shutdown_session()


async def until(condition):
    for _ in range(6000):
        if value := condition():
            return value
        await asyncio.sleep(0.01)
    raise TimeoutError


class Document:
    def __init__(self, client, uri, text):
        self.client, self.uri, self.text, self.version = client, uri, text, next(versions)
        self.id = types.TextDocumentIdentifier(uri)
        self.seen = len(client.published)

    @property
    def item(self):
        return types.TextDocumentItem(self.uri, "python", self.version, self.text)

    def next_version(self):
        self.version = next(versions)
        return types.VersionedTextDocumentIdentifier(uri=self.uri, version=self.version)

    def edit(self, where, text):
        change = types.TextDocumentContentChangePartial(where, text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(self.next_version(), [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def diagnostics(self):
        """The next that are published for the current text."""

        def fresh():
            own = (i for i, p in enumerate(self.client.published) if i >= self.seen and p.uri == self.uri)
            return next((i + 1 for i in own if self.client.published[i].version in (self.version, None)), None)

        self.seen = await until(fresh)
        return list(self.client.published[self.seen - 1].diagnostics)

    async def codes(self):
        return [each.code for each in await self.diagnostics()]

    async def actions(self, line, only=None):
        params = types.CodeActionParams(self.id, span(line, 0, 0), types.CodeActionContext([], only))
        return {each.title: each for each in await self.client.text_document_code_action_async(params)}

    async def hover(self, line, character):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, types.Position(line, character)))
        return found and found.contents.value

    async def hints(self, lines=range(100)):
        params = types.InlayHintParams(self.id, span(lines.start, 0, 0, lines.stop))
        found = await self.client.text_document_inlay_hint_async(params)
        return [(each.position.line, each.position.character, each.label) for each in found]

    def after(self, action):
        """The text with an action's edits, counted in UTF-16 units."""
        (change,) = [each for each in action.edit.document_changes if each.text_document.uri == self.uri]
        assert change.text_document.version == self.version
        lines, data = re.findall(r".*\n|.+", self.text), self.text.encode("utf-16-le")
        for edit in reversed(change.edits):
            start, end = (
                len("".join(lines[: at.line]).encode("utf-16-le")) + 2 * at.character
                for at in (edit.range.start, edit.range.end)
            )
            data = data[:start] + edit.new_text.encode("utf-16-le") + data[end:]
        return data.decode("utf-16-le")


@pytest.fixture
def opened(tmp_path):
    """Opens text that isn't on disk."""
    (tmp_path / ".git").mkdir()

    def open_text(client, name, text):
        document = Document(client, name if ":" in name else (tmp_path / name).as_uri(), text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(document.item))
        return document

    return open_text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_diagnostic_has_its_range_and_its_trace(code, opened, newline):
    document = opened(code, "my agent.py", (AGENT + MOVE).replace("\n", newline))
    (found,) = await document.diagnostics()
    assert (found.code, found.severity, found.range) == ("TL201", types.DiagnosticSeverity.Error, span(2, 13, 29))
    assert [each.location for each in found.related_information] == [types.Location(document.uri, span(1, 39, 56))]


async def test_ranges_use_the_editors_encoding(neovim, opened):
    document = opened(neovim, "a.py", AGENT + MOVE)
    assert (await document.diagnostics())[0].range == span(2, 15, 31)
    document.edit(span(2, 21, 31), "eval()")
    assert await document.codes() == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffimport torch; torch.device(None)", span(0, 15, 33)),
        ("# coding: latin-1\nimport torch\n'😀é'; torch.device(None)", span(2, 7, 25)),
    ],
)
async def test_bom_and_coding_shift_nothing(code, opened, text, expected):
    assert [each.range for each in await opened(code, "a.py", text).diagnostics()] == [expected]


async def test_edit_after_a_form_feed_lands_on_its_line(code, opened):
    document = opened(code, "a.py", "import torch\n\f\n# \u2028\nx = '😀'; torch.device('cpu')\n")
    assert await document.codes() == []
    document.edit(span(3, 23, 28), "None")
    assert [(each.code, each.range) for each in await document.diagnostics()] == [("TL101", span(3, 10, 28))]


async def test_typing_is_debounced_and_half_typed_code_is_survived(code, opened):
    document = opened(code, "a.py", "import torch\ntorch.device(")
    assert await document.codes() == ["TL001"]
    assert (await document.hover(1, 2), await document.actions(1)) == (None, {})
    before = len(code.published)
    for i, character in enumerate("None)"):
        document.edit(span(1, 13 + i, 13 + i), character)
    assert await document.codes() == ["TL101"]
    assert len(code.published) - before < 5
    document.close()
    assert await document.codes() == []


async def test_text_that_was_never_saved(code, opened):
    assert await opened(code, "untitled:Untitled-1", LOAD).codes() == ["TL301"]


async def test_editing_a_file_refreshes_its_importers(code, opened, tmp_path):
    (tmp_path / "config.py").write_text("DEVICE = 'cpu'\n")
    user = opened(code, "a.py", "import torch\nfrom config import DEVICE\ntorch.device(DEVICE)\n")
    assert await user.codes() == []
    config = opened(code, "config.py", "DEVICE = 'cpu'\n")
    config.edit(span(0, 9, 14), "None")
    (found,) = await user.diagnostics()
    assert found.related_information[0].location == types.Location(config.uri, span(0, 9, 13))
    config.close()  # without saving
    assert await user.codes() == []


async def test_configuration_file_is_picked_up(code, opened, tmp_path):
    def configure(text):
        (tmp_path / "torchlint.toml").write_text(text)
        event = types.FileEvent((tmp_path / "torchlint.toml").as_uri(), types.FileChangeType.Changed)
        code.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    document = opened(code, "a.py", LOAD + "torch.device(None)\n")
    assert await document.codes() == ["TL301", "TL101"]
    assert code.watchers[0].method == types.WORKSPACE_DID_CHANGE_WATCHED_FILES
    configure("ignore = ['TL3']")
    assert await document.codes() == ["TL101"]
    configure("ignore = [")
    assert await document.codes() == ["TL101"]
    await until(lambda: any("torchlint.toml" in each.message for each in code.messages))
    configure("exclude = ['a.py']")
    assert await document.codes() == []


async def test_pins_are_picked_up(code, opened, tmp_path):
    def pin(text):
        (tmp_path / "Pipfile").write_text(f"[packages]\ntorch = '{text}'\n")
        event = types.FileEvent((tmp_path / "Pipfile").as_uri(), types.FileChangeType.Changed)
        code.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    document = opened(code, "a.py", "import torch\nfast = torch.compile(print)\n")
    assert await document.codes() == []
    assert "**/Pipfile" in str(code.watchers[0].register_options)
    pin("==1.13.1")
    assert await document.codes() == ["TL803"]
    pin("==newest")
    assert await document.codes() == []
    await until(lambda: any("can't tell which versions `torch ==newest`" in each.message for each in code.messages))


async def test_disk_is_polled_for_an_editor_that_does_not_watch(neovim, opened, tmp_path):
    document = opened(neovim, "a.py", LOAD)
    assert await document.codes() == ["TL301"]
    (tmp_path / "torchlint.toml").write_text("ignore = ['TL3']")
    assert await document.codes() == []


async def test_editor_settings_override_the_file(neovim, opened):
    document = opened(neovim, "a.py", LOAD)
    assert await document.codes() == ["TL301"]
    for settings, expected in (({"ignore": ["TL301"]}, []), ({}, ["TL301"])):
        neovim.workspace_did_change_configuration(types.DidChangeConfigurationParams({"torchlint": settings}))
        assert await document.codes() == expected


async def test_initialization_options_hold_when_the_editor_has_no_other_settings(neovim):
    assert neovim.first_codes == []


@pytest.fixture
def configure(code, tmp_path):
    """Sets the settings of a new workspace folder, which the server has to ask for."""

    def change_folders(added, removed):
        event = types.WorkspaceFoldersChangeEvent(added, removed)
        code.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))

    def set_settings(name, settings):
        uri = (tmp_path / name).as_uri()
        is_new, code.answers[uri] = uri not in code.answers, settings
        if is_new:
            change_folders([types.WorkspaceFolder(uri, name)], [])
        else:
            code.workspace_did_change_configuration(types.DidChangeConfigurationParams(None))

    yield set_settings
    code.answers.clear()


async def test_each_folder_has_its_own_settings(code, opened, configure):
    configure("one", {"per-file-ignores": {"/sub/a.py": ["TL301"]}})
    configure("one/inner é", {"ignore": ["TL101"]})
    text = LOAD + "torch.device(None)\n"
    outer, inner, outside = (opened(code, name, text) for name in ("one/sub/a.py", "one/inner é/a.py", "a.py"))
    assert [await each.codes() for each in (outer, inner, outside)] == [["TL101"], ["TL301"], ["TL301", "TL101"]]
    assert code.watchers[1].method == types.WORKSPACE_DID_CHANGE_CONFIGURATION
    configure("one", {"select": ["TL3"]})
    assert await outer.codes() == ["TL301"]


async def test_defaults_of_the_extension_override_nothing(code, opened, configure, tmp_path):
    manifest = json.loads((Path(__file__).parents[1] / "editors/vscode/package.json").read_text())
    defaults = {}
    for group in manifest["contributes"]["configuration"]:
        for name, setting in group["properties"].items():
            _, *tables, key = name.split(".")
            reduce(lambda table, each: table.setdefault(each, {}), tables, defaults)[key] = setting["default"]
    keys = {each.name.replace("_", "-") for each in dataclasses.fields(Options)}
    assert keys - {"root", "origin", "fail-on", "baseline"} <= defaults.keys()

    (tmp_path / "torchlint.toml").write_text("select = ['TL1']\nexclude = ['b.py']")
    told = len(code.messages)
    configure("", defaults)
    checked, excluded = (opened(code, name, LOAD + "torch.device(None)\n") for name in ("a.py", "b.py"))
    assert (await checked.codes(), await excluded.codes(), code.messages[told:]) == (["TL101"], [], [])


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"ingore": []}, "unknown key `ingore`"),
        ({"inlayHints": {"shapes": "no"}}, "`inlayHints.shapes` must be true or false"),
        ({"inlayHints": False}, "`inlayHints` must be a table"),
    ],
)
async def test_wrong_settings_are_named_and_the_last_good_ones_hold(code, opened, configure, wrong, complaint):
    configure("", {"ignore": ["TL301"]})
    assert await opened(code, "a.py", LOAD).codes() == []
    configure("", wrong)
    await until(lambda: any(complaint in each.message for each in code.messages))
    assert await opened(code, "b.py", LOAD).codes() == []


async def test_inlay_hints_follow_edits_imports_and_settings(code, opened, configure):
    async def refreshed(change):
        before = len(code.refreshes)
        change()
        await until(lambda: len(code.refreshes) > before)
        return await document.hints(range(2, 3))

    sizes = opened(code, "sizes.py", "N = 2\n")
    text = "\ufeffimport torch; w = torch.ones(1)\r\nfrom sizes import N\r\n'😀'; x = torch.ones(N, 3)\r\n"
    document = opened(code, "a.py", text)
    assert await document.hints() == [(0, 16, ": (1,) cpu"), (2, 7, ": (2, 3) cpu")]
    document.edit(span(2, 24, 25), "4")
    assert await document.hints(range(2, 3)) == [(2, 7, ": (2, 4) cpu")]
    assert await refreshed(lambda: sizes.edit(span(0, 4, 5), "5")) == [(2, 7, ": (5, 4) cpu")]
    assert await refreshed(lambda: configure("", {"inlayHints": {"devices": False}})) == [(2, 7, ": (5, 4)")]
    assert await refreshed(lambda: configure("", {"inlayHints": {"shapes": False}})) == [(2, 7, ": cpu")]
    assert await refreshed(lambda: configure("", {"exclude": ["a.py"]})) == []


async def test_notebook_has_hints_and_is_fixed_from_its_first_cell(code, tmp_path):
    uri = (tmp_path / "a.ipynb").as_uri()
    texts = ["# Title", LOAD + "x = torch.ones(2)", "y = x.cuda()\n" + LOAD]
    title, first, second = (
        Document(code, f"vscode-notebook-cell:{tmp_path}/a.ipynb#{i}", t) for i, t in enumerate(texts)
    )
    cells = [
        types.NotebookCell(Kind.Markup if each is title else Kind.Code, each.uri) for each in (title, first, second)
    ]
    notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, cells)
    code.notebook_document_did_open(
        types.DidOpenNotebookDocumentParams(notebook, [title.item, first.item, second.item])
    )
    assert (await title.hints(), await second.hints()) == ([], [(0, 1, ": (2,) cuda")])
    (action,) = (await title.actions(0, ["notebook.source.fixAll"])).values()
    assert [each.after(action) for each in (first, second)] == [each.replace(LOAD, LOAD_FIXED) for each in texts[1:]]


async def test_fix_and_ignore(code, opened):
    document = opened(code, "a.py", LOAD.replace("model", "'😀'; model"))
    assert await document.actions(0, ["quickfix"]) == {}
    fix, ignore = (await document.actions(1, ["quickfix"])).values()
    assert (fix.is_preferred, ignore.is_preferred, fix.diagnostics[0].code) == (True, False, "TL301")
    assert document.after(fix) == LOAD_FIXED.replace("model", "'😀'; model")
    assert ignore.title == "torchlint: Ignore load-without-map-location on this line"
    assert document.after(ignore) == document.text[:-1] + "  # torchlint: ignore[load-without-map-location]\n"


async def test_unsafe_fix_says_so_and_is_left_out_of_fix_all(code, opened):
    text = "import torch\r\ntorch.cuda.set_device(None)\r\nm.load_state_dict(torch.load('😀'))"
    document = opened(code, "a.py", text)
    assert "torchlint: Fall back on GPU 0 (unsafe)" in await document.actions(1)
    (action,) = (await document.actions(0, ["source.fixAll"])).values()
    assert action.kind == "source.fixAll.torchlint"
    assert document.after(action) == text.replace("'😀'", "'😀', map_location=\"cpu\"")


async def test_fix_all_keeps_crlf_in_the_lines_that_it_moves(code, opened):
    lines = ["import torch", "m = torch.nn.Linear(1, 1)", "o = torch.optim.Adagrad(m.parameters())", "m.cuda()", ""]
    document = opened(code, "a.py", "\r\n".join(lines))
    (action,) = (await document.actions(0, ["source.fixAll.torchlint"])).values()
    assert document.after(action) == "\r\n".join(lines[i] for i in (0, 1, 3, 2, 4))


async def test_hover_on_values(code, opened):
    lines = [
        "import torch",
        "model = torch.nn.Linear(1, 1)",
        "model.cuda(1)  # `[a](b)`",
        "optimizer = torch.optim.SGD(model.parameters())",
        "s = '😀'; batch = torch.zeros(1)",
        "for each in [batch]: print(each, s)",
    ]
    document = opened(code, "a.py", "\n".join(lines))
    model, optimizer, batch = [await document.hover(*at) for at in ((3, 30), (3, 0), (4, 10))]
    assert model.startswith("**model**")
    assert "- device: GPU 1, at line 3: `` model.cuda(1)  # `[a](b)` ``" in model
    assert optimizer.startswith("**optimizer**") and "GPU 1" in optimizer
    assert batch.startswith("**tensor**") and "- device: the CPU, at line 5" in batch
    assert await document.hover(5, 5) == batch
    assert await document.hover(4, 0) is None


async def test_hover_shows_shapes(code, opened):
    lines = [
        "from torch import nn",
        "class Net(nn.Module):",
        "    def __init__(self, width):",
        "        super().__init__()",
        "        self.up = nn.Linear(width, 4 * width)",
        "    def forward(self, x):",
        "        hidden = self.up(x)",
        "        return hidden",
    ]
    assert r"shape: (..., 4 \* width), at line 5" in await opened(code, "a.py", "\n".join(lines)).hover(6, 9)


async def test_hover_on_a_rule(code, opened):
    document = opened(code, "a.py", "x = 1  # noqa: TL301  # torchlint: ignore[none-as-device]\n")
    assert (await document.hover(0, 16)).startswith("# load-without-map-location (TL301)")
    assert (await document.hover(0, 48)).startswith("# none-as-device (TL101)")


async def test_notebook(code, tmp_path):
    uri = (tmp_path / "a.ipynb").as_uri()
    texts = ["# Title", "%pip install torch\nimport torch\nname = None", "'😀'; torch.device(name)"]
    title, setup, use = (Document(code, f"vscode-notebook-cell:{tmp_path}/a.ipynb#{i}", t) for i, t in enumerate(texts))
    cells = [types.NotebookCell(Kind.Markup if each is title else Kind.Code, each.uri) for each in (title, setup, use)]
    notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, cells)
    code.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, [title.item, setup.item, use.item]))

    def change(**changes):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        named = types.VersionedNotebookDocumentIdentifier(next(versions), uri)
        code.notebook_document_did_change(types.DidChangeNotebookDocumentParams(named, event))

    (found,) = await use.diagnostics()
    assert found.range == span(0, 6, 24)
    assert found.related_information[0].location == types.Location(setup.uri, span(2, 7, 11))
    (action,) = (await use.actions(0, ["source.fixAll"])).values()
    assert use.after(action).startswith("'😀'; torch.device(name if name is not None else")

    extra = Document(code, use.uri + "x", "name = 'cpu'")
    added = types.NotebookCellArrayChange(2, 0, [types.NotebookCell(Kind.Code, extra.uri)])
    change(structure=types.NotebookDocumentCellChangeStructure(added, did_open=[extra.item]))
    assert await use.codes() == []
    edit = types.TextDocumentContentChangePartial(span(0, 7, 12), "None")
    change(text_content=[types.NotebookDocumentCellContentChanges(extra.next_version(), [edit])])
    assert (await use.diagnostics())[0].related_information[0].location.uri == extra.uri

    closed = [each.id for each in (title, setup, extra, use)]
    code.notebook_document_did_close(
        types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(uri), closed)
    )
    assert await use.codes() == []


async def test_file_that_crashes_the_parser(code, opened):
    deep = opened(code, "deep.py", "x = " + "[" * 300_000 + "]" * 300_000 + "\n")
    (found,) = await deep.diagnostics()
    assert (found.code, "crashes the parser" in found.message) == ("TL004", True)
    assert (await deep.hover(0, 0), await deep.actions(0), await deep.hints()) == (None, {}, [])
    assert await opened(code, "a.py", LOAD + "from deep import x\ntorch.device(x)\n").codes() == ["TL301"]
    deep.close()


async def test_worker_that_was_killed_is_replaced(code, opened):
    assert await opened(code, "a.py", LOAD).codes() == ["TL301"]
    workers = [each for each in psutil.Process(code._server.pid).children() if "spawn_main" in each.cmdline()[-2]]
    assert workers
    for worker in workers:
        worker.kill()
    document = opened(code, "b.py", LOAD)
    await document.diagnostics()  # it may have been the job that the worker died in
    document.edit(span(0, 0, 0), "\n")
    assert await document.codes() == ["TL301"]
