"""Matches frames to the project's files. Paths may be another machine's, and line numbers out of date."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchlint.diagnosis.pasted import Frame, squeezed
from torchlint.source.document import SourceError
from torchlint.source.opening import is_notebook, open_document
from torchlint.source.outline import definitions_around
from torchlint.source.workspace import Workspace

_CELL = re.compile(r"(?:Cell|Input) In|<ipython-input-|.*/ipykernel_\d+/|.*/ipython-input-|(?P<file>.*\.ipynb)")
_SHORTEST_TELLING_LINE = 5


@dataclass(frozen=True)
class OwnFrame:
    frame: Frame
    path: Path
    cell: int | None
    row: int
    line: str
    is_exact: bool  # the line is the one quoted or, with no quote to go by, has the same number


class _Fit(NamedTuple):
    """Compared in this order."""

    has_the_code: bool
    shared_folders: int
    has_the_function: bool
    earliness: int  # the frame's own line is the first that it quotes
    length: int
    neighbours: int
    nearness: int


class Locator:
    def __init__(self, files: Sequence[Path], workspace: Workspace) -> None:
        self._files = files
        self._workspace = workspace
        self._cells = cache(self._read_cells)
        self.locate = cache(self._locate)

    def _locate(self, frame: Frame) -> OwnFrame | None:
        cell = _CELL.match(frame.path)
        if cell and not cell["file"]:
            # Nothing names the notebook, so only the code can. People also paste a script into a cell.
            notebooks, scripts = ([(e, 0) for e in self._files if is_notebook(e) == kind] for kind in (True, False))
            return self._best(frame, notebooks, needs_the_code=True) or self._best(frame, scripts, needs_the_code=True)
        if frame.is_library and not frame.installed_as:
            return None
        # An installed package is the project's own only if the project has all of its path.
        least = len(frame.installed_as.split("/")) if frame.installed_as else 1
        parts = (cell["file"] if cell else frame.path).casefold().split("/")
        shared = [(file, _shared_ending(parts, file)) for file in self._files]
        return self._best(frame, [(file, count) for file, count in shared if count >= least], needs_the_code=False)

    def _best(self, frame: Frame, files: Sequence[tuple[Path, int]], needs_the_code: bool) -> OwnFrame | None:
        fits = [each for file, shared in files for each in self._fits(frame, file, shared)]
        fit, own = max(fits, key=lambda each: each[0], default=(None, None))
        return own if fit and (fit.has_the_code or not needs_the_code) else None

    def _fits(self, frame: Frame, file: Path, shared: int) -> Iterator[tuple[_Fit, OwnFrame]]:
        for cell, lines, codes in self._cells(file):
            found = list(_rows_with_the_code(frame, lines, codes, shared))
            if shared and not found:
                found = _nearest_row_of_the_function(frame, lines, codes, shared)
            for fit, row in found:
                is_exact = fit.has_the_code or (not frame.quoted and row == frame.row)
                yield fit, OwnFrame(frame, file, cell, row, lines[row - 1], is_exact)

    def _read_cells(self, file: Path) -> list[tuple[int | None, list[str], list[str]]]:
        """Each cell's number, its lines, and those lines with no whitespace. A comment is an empty line there."""
        try:
            document = open_document(file, self._workspace.read(file) or b"")
        except (SourceError, RecursionError):
            return []
        cells = [(cell.number, document.source(cell.number).split("\n")) for cell in document.cells]
        return [(n, lines, ["" if e.lstrip().startswith("#") else squeezed(e) for e in lines]) for n, lines in cells]


def _rows_with_the_code(frame: Frame, lines: list[str], codes: list[str], shared: int) -> Iterator[tuple[_Fit, int]]:
    definitions: list[tuple[str, ...]] = []
    for row, code in enumerate(codes, start=1):
        is_telling = len(code) >= _SHORTEST_TELLING_LINE or (code and row == frame.row)
        if not is_telling or (start := frame.quoted.find(code)) < 0:
            continue
        definitions = definitions or definitions_around(lines)
        has_the_function = _is_in(frame.function, definitions[row - 1])
        is_all_of_the_quote = not frame.quoted[start + len(code) :].strip("^~")
        if has_the_function or is_all_of_the_quote:
            neighbours = sum(len(each) > 1 and each in frame.excerpt for each in codes[max(row - 4, 0) : row + 3])
            yield _Fit(True, shared, has_the_function, -start, len(code), neighbours, _nearness(frame, row)), row


def _nearest_row_of_the_function(
    frame: Frame, lines: list[str], codes: list[str], shared: int
) -> list[tuple[_Fit, int]]:
    """For a frame that quotes no code, or code that has been edited since."""
    rows = sorted((row for row, code in enumerate(codes, start=1) if code), key=lambda row: -_nearness(frame, row))
    definitions = definitions_around(lines)
    row = next((row for row in rows if _is_in(frame.function, definitions[row - 1])), None)
    return [(_Fit(False, shared, True, 0, 0, 0, _nearness(frame, row)), row)] if row else []


def _nearness(frame: Frame, row: int) -> int:
    return -abs(row - (frame.row or row))


def _shared_ending(parts: Sequence[str], file: Path) -> int:
    pairs = list(zip(reversed(parts), reversed(file.parts), strict=False))
    return next((i for i, (theirs, ours) in enumerate(pairs) if theirs != ours.casefold()), len(pairs))


def _is_in(function: str | None, around: Sequence[str]) -> bool:
    if function == "<module>":
        return not around
    if function is None or function.endswith(">"):  # a lambda or a comprehension
        return True
    # Markdown shows `__init__` as a bold `init`.
    return function.rpartition(".")[2].strip("_*") in [name.strip("_") for name in around[-1:]]
