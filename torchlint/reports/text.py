"""What the formats share: the text of the files, and keeping users' text from acting on a terminal or a log."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from torchlint.findings import Finding, Step
from torchlint.source.document import NEWLINE, Document, Location, SourceError
from torchlint.source.notebook import Notebook
from torchlint.source.opening import open_document, read_source
from torchlint.source.outline import definitions_around

_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners obey `##[command]` and `##vso[command]` anywhere in a line of the log, and `::command::` at its start.
_LOG_COMMAND = re.compile(r"##(?=(?:vso)?\[)", re.IGNORECASE)


class Texts:
    """`unsaved` has the contents that were checked in place of what is on disk."""

    def __init__(self, unsaved: Mapping[Path, bytes] | None = None) -> None:
        self._unsaved = unsaved or {}
        self._lines: dict[tuple[Path, int | None], list[str]] = {}
        self._scopes: dict[tuple[Path, int | None], list[tuple[str, ...]]] = {}
        self._newlines: dict[Path, str] = {}
        self._documents: dict[Path, Document | None] = {}

    def lines(self, path: Path, cell: int | None) -> list[str]:
        if (path, cell) not in self._lines:
            document = self._document(path)
            self._lines[path, cell] = document.source(cell).split("\n") if document else []
        return self._lines[path, cell]

    def line(self, path: Path, cell: int | None, row: int) -> str | None:
        lines = self.lines(path, cell)
        return lines[row - 1] if row <= len(lines) else None

    def scope(self, path: Path, cell: int | None, row: int) -> str:
        """The dotted names of the classes and functions around a row."""
        if (path, cell) not in self._scopes:
            self._scopes[path, cell] = definitions_around(self.lines(path, cell)) or [()]
        scopes = self._scopes[path, cell]
        return ".".join(scopes[min(row, len(scopes)) - 1])

    def newline(self, path: Path) -> str:
        if path not in self._newlines:
            document = self._document(path)
            script = document.data.decode("latin-1") if document and not document.is_notebook else ""
            self._newlines[path] = newline_of(script)
        return self._newlines[path]

    def in_file(self, where: Finding | Step) -> tuple[Location, Location]:
        """The start and the end in the file's own lines, which for a notebook are those of its JSON."""
        if where.cell is None:
            return where.location, where.end_location
        document = self._document(where.filename)
        if isinstance(document, Notebook) and any(cell.number == where.cell for cell in document.cells):
            return document.in_json(where.cell, where.location, where.end_location)
        return Location(1, 1), Location(1, 1)  # it has changed since, or only a traceback names it

    def data(self, path: Path) -> bytes | None:
        try:
            return self._unsaved[path] if path in self._unsaved else read_source(path) if path.is_file() else None
        except (OSError, SourceError):
            return None

    def _document(self, path: Path) -> Document | None:
        if path not in self._documents:
            try:
                data = self.data(path)
                self._documents[path] = None if data is None else open_document(path, data)
            except (SourceError, RecursionError):
                self._documents[path] = None
        return self._documents[path]


def newline_of(text: str) -> str:
    found = NEWLINE.search(text)
    return found[0] if found else "\n"


def printable(text: str) -> str:
    return _LOG_COMMAND.sub(r"#\\x23", _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text))


def unlinked(text: str) -> str:
    """SARIF and editors' pop-ups make a link of `[a](b)` even in plain text. With a space it is the same Python."""
    return printable(text).replace("](", "] (")


def json_text(document: object) -> str:
    return _LOG_COMMAND.sub(r"#\\u0023", json.dumps(document, indent=2, default=str)) + "\n"


def relative(path: Path, root: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path


def checkout(variable: str) -> Path:
    """The folder that a CI service's paths start from: it names it in this environment variable."""
    return Path(os.environ.get(variable) or Path.cwd()).resolve()


def shown_path(path: Path) -> str:
    shown = printable(str(relative(path, Path.cwd())))
    return f"./{shown}" if shown.lstrip().startswith("::") else shown


def headline(finding: Finding) -> str:
    """For formats that point at lines of a file, which say little to the reader of a notebook."""
    return printable(f"cell {finding.cell}, line {finding.location.row}: " * bool(finding.cell) + finding.message)


def position(path: Path, cell: int | None, location: Location) -> str:
    return f"{shown_path(path)}{f':cell {cell}' if cell else ''}:{location.row}:{location.column}"


def plural(count: int, noun: str, suffix: str = "s") -> str:
    return f"{count} {noun}{'' if count == 1 else suffix}"
