"""What is open in the editor at one moment, as files that the engine can read."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument, Workspace

from torchlint.engine.runs import absolute
from torchlint.reports.lsp import Translator
from torchlint.reports.text import Texts, newline_of
from torchlint.server.buffers import encoding_name, index_in
from torchlint.source.disk import Disk, digest
from torchlint.source.document import NEWLINE, Location
from torchlint.source.opening import is_notebook
from torchlint.source.script import encoding_of

BOM = "\ufeff"


@dataclass(frozen=True)
class Part:
    """A script, or one cell of a notebook: to the editor each is a document."""

    uri: str
    text: str
    version: int | None

    @cached_property
    def _lines(self) -> list[str]:
        return NEWLINE.split(self.text)

    def line(self, index: int) -> str:
        return self._lines[index] if index < len(self._lines) else ""


@dataclass(frozen=True)
class OpenFile:
    path: Path
    data: bytes
    parts: dict[int | None, Part]  # by cell
    cell_uris: Collection[str] = ()  # also of the cells that aren't Python

    def hidden(self, cell: int | None, row: int) -> int:
        """How many characters the editor has at the start of a row and the analysis lacks: a script's BOM."""
        return int(cell is None and row == 1 and self.parts[cell].text.startswith(BOM))


class Snapshot(Translator):
    def __init__(self, workspace: Workspace, root: Path) -> None:
        """Text that was never saved counts as a file in `root`."""
        notebooks = [_notebook(each, workspace, root) for each in workspace.notebook_documents.values()]
        scripts = [
            _script(each, root)
            for each in workspace.text_documents.values()
            if _is_script(each) and workspace.get_notebook_document(cell_uri=each.uri) is None
        ]
        self.files = {file.path: file for file in (*scripts, *notebooks)}
        self.unsaved = {path: file.data for path, file in self.files.items()}
        super().__init__(Texts(self.unsaved), encoding_name(workspace.position_codec))

    def over_the_disk(self) -> Disk:
        """The files as an analysis would see them now."""
        disk = Disk()
        disk.renew(self.unsaved)
        return disk

    def find(self, uri: str) -> tuple[OpenFile, int | None] | None:
        places = ((file, cell) for file in self.files.values() for cell, part in file.parts.items() if part.uri == uri)
        return next(places, None)

    def location(self, file: OpenFile, cell: int | None, position: types.Position) -> Location:
        index = index_in(file.parts[cell].line(position.line), position, self.encoding)
        return Location(position.line + 1, max(index - file.hidden(cell, position.line + 1), 0) + 1)

    def uri(self, path: Path, cell: int | None) -> str:
        part = self._part(path, cell)
        return part.uri if part else super().uri(path, cell)

    def newline(self, path: Path, cell: int | None) -> str:
        part = self._part(path, cell)
        return newline_of(part.text) if part else super().newline(path, cell)

    def text_before(self, path: Path, cell: int | None, location: Location) -> str:
        if part := self._part(path, cell):
            return part.line(location.row - 1)[: location.column - 1 + self.files[path].hidden(cell, location.row)]
        return super().text_before(path, cell, location)

    def _part(self, path: Path, cell: int | None) -> Part | None:
        return self.files[path].parts.get(cell) if path in self.files else None


def _is_script(document: TextDocument) -> bool:
    """Other schemes are views, such as the old side of a diff."""
    is_python = "python" in (document.language_id or "").lower() or document.uri.endswith(".py")
    return is_python and document.uri.startswith(("file:", "untitled:"))


def _path(uri: str, root: Path, suffix: str) -> Path:
    saved = to_fs_path(uri) if uri.startswith("file:") else None
    # Neovim gives a buffer with no name the URI `file://`.
    path = absolute(saved) if saved and Path(saved).name else root / f"unsaved-{digest(ascii(uri).encode())}{suffix}"
    # The engine goes by the suffix, and jupytext shows a notebook as a script, or a script as a notebook.
    return path if is_notebook(path) == (suffix == ".ipynb") else path.with_name(path.name + suffix)


def _script(document: TextDocument, root: Path) -> OpenFile:
    text = document.source
    try:
        data = text.encode(encoding_of(text), "replace")  # one character for one, so that columns stay
    except (LookupError, UnicodeError):  # the engine reports the coding declaration
        data = text.encode(errors="replace")
    return OpenFile(_path(document.uri, root, ".py"), data, {None: Part(document.uri, text, document.version)})


def _notebook(notebook: types.NotebookDocument, workspace: Workspace, root: Path) -> OpenFile:
    parts: dict[int | None, Part] = {}
    for number, cell in enumerate(notebook.cells, start=1):
        document = workspace.get_text_document(cell.document)
        if cell.kind == types.NotebookCellKind.Code and document.language_id == "python":
            parts[number] = Part(document.uri, document.source, document.version)
    cells = [
        {"cell_type": "code", "source": parts[number].text} if number in parts else {"cell_type": "raw"}
        for number in range(1, len(notebook.cells) + 1)
    ]
    data = json.dumps({"cells": cells}).encode()
    return OpenFile(_path(notebook.uri, root, ".ipynb"), data, parts, [cell.document for cell in notebook.cells])
