"""A script or a notebook as one text with `\\n` line ends, and the way from offsets in it to what users see."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

NEWLINE = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True, order=True)
class Location:
    """Rows and columns count from 1, and columns count code points. In a notebook, rows count within the cell."""

    row: int
    column: int


@dataclass(frozen=True)
class Edit:
    """Replaces the text from `location` up to `end_location` with `content`, whose lines end in `\\n`."""

    location: Location
    end_location: Location
    content: str


@dataclass(frozen=True)
class Problem:
    """Why a file or a cell can't be analyzed. `rule` names the TL0xx rule that reports it."""

    rule: str
    message: str
    location: Location = Location(1, 1)
    cell: int | None = None


class SourceError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


@dataclass(frozen=True)
class Cell:
    """A stretch of the document's text. A script is a single cell with no number."""

    number: int | None
    start: int
    end: int


class Document(ABC):
    def __init__(self, path: Path, data: bytes, text: str, cells: Sequence[Cell]) -> None:
        self.path = path
        self.data = data
        self.text = text
        self.cells = cells

    @property
    def is_notebook(self) -> bool:
        return not self.cells or self.cells[0].number is not None

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line_index(self, offset: int) -> int:
        """The line's position in the whole document, from 0."""
        return bisect_right(self._line_starts, offset) - 1

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line_index(offset)]

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def cell_at(self, offset: int) -> Cell:
        return self.cells[bisect_right(self.cells, offset, key=lambda cell: cell.start) - 1]

    def locate(self, offset: int) -> Location:
        row = self.line_index(offset) - self.line_index(self.cell_at(offset).start) + 1
        return Location(row, offset - self.line_start(offset) + 1)

    def source(self, number: int | None) -> str:
        """The text of one cell, or of the whole script."""
        cell = self._numbered.get(number)
        return self.text[cell.start : cell.end] if cell else ""

    def offset(self, number: int | None, location: Location) -> int:
        """A place past the end of a line, or of the cell, stands for that end."""
        if (cell := self._numbered.get(number)) is None:
            return 0
        start = self._line_starts[min(self.line_index(cell.start) + location.row - 1, self.line_index(cell.end))]
        return min(start + location.column - 1, self.line_end(start))

    @cached_property
    def _numbered(self) -> dict[int | None, Cell]:
        return {cell.number: cell for cell in self.cells}

    @abstractmethod
    def edited(self, edits: Sequence[tuple[int | None, Edit]]) -> bytes:
        """The file's bytes after these edits, each given with its cell. Edits must not overlap."""


def split_lines(text: str) -> list[str]:
    """Splits where Python does and keeps the line ends: `str.splitlines` also splits at form feeds."""
    return _LINE.findall(text)


def splices(text: str, edits: Sequence[Edit]) -> list[tuple[int, int, str]]:
    """The edits as offsets and content for a `text` that has its own line ends, in order."""
    breaks = list(NEWLINE.finditer(text))
    starts = [0, *(found.end() for found in breaks)]

    def offset(location: Location) -> int:
        return starts[location.row - 1] + location.column - 1

    def newline(row: int) -> str:
        return breaks[min(row, len(breaks)) - 1][0] if breaks else "\n"

    ordered = sorted(edits, key=lambda edit: (edit.location, edit.end_location))
    return [
        (offset(edit.location), offset(edit.end_location), edit.content.replace("\n", newline(edit.location.row)))
        for edit in ordered
    ]


def spliced(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    """The replacements are in order, and don't overlap."""
    pieces, at = [], 0
    for start, end, content in replacements:
        pieces += [text[at:start], content]
        at = end
    return "".join([*pieces, text[at:]])
