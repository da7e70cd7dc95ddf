"""What the formats share: the text of the files, and keeping users' text from acting on a terminal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from torchlint.source.document import Document, Location, SourceError
from torchlint.source.parsing import open_document

_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Texts:
    """`unsaved` has the contents that were checked in place of what is on disk."""

    def __init__(self, unsaved: Mapping[Path, bytes] | None = None) -> None:
        self._unsaved = unsaved or {}
        self._lines: dict[tuple[Path, int | None], list[str]] = {}
        self._documents: dict[Path, Document | None] = {}

    def line(self, path: Path, cell: int | None, row: int) -> str | None:
        if (path, cell) not in self._lines:
            document = self._document(path)
            self._lines[path, cell] = document.source(cell).split("\n") if document else []
        lines = self._lines[path, cell]
        return lines[row - 1] if row <= len(lines) else None

    def _document(self, path: Path) -> Document | None:
        if path not in self._documents:
            try:
                data = self._unsaved[path] if path in self._unsaved else path.read_bytes() if path.is_file() else None
                self._documents[path] = None if data is None else open_document(path, data)
            except (OSError, SourceError, RecursionError):
                self._documents[path] = None
        return self._documents[path]


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shown_path(path: Path) -> str:
    here = Path.cwd()
    return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))


def position(path: Path, cell: int | None, location: Location) -> str:
    return f"{shown_path(path)}{f':cell {cell}' if cell else ''}:{location.row}:{location.column}"


def plural(count: int, noun: str, suffix: str = "s") -> str:
    return f"{count} {noun}{'' if count == 1 else suffix}"
