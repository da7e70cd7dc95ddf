"""Matches frames to the project's files. Paths may be another machine's, and line numbers out of date."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchlint.diagnosis.pasted import Frame, squeezed
from torchlint.engine.places import definitions_around
from torchlint.source.document import Document, SourceError
from torchlint.source.parsing import is_notebook, open_document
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
        self._document = cache(self._open)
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
        """The rows that have the frame's code and, in case that has been edited, those of its function."""
        document = self._document(file)
        for cell in document.cells if document else ():
            assert document is not None
            lines = document.source(cell.number).split("\n")
            codes = [squeezed(line) for line in lines]
            for row, code in enumerate(codes, start=1):
                is_telling = len(code) >= _SHORTEST_TELLING_LINE or row == frame.row
                start = frame.quoted.find(code) if is_telling else -1
                if not code or code.startswith("#") or (start < 0 and not shared):
                    continue
                has_the_function = _is_in(frame.function, definitions_around(lines, row))
                nearness = -abs(row - (frame.row or row))
                if start >= 0 and (has_the_function or not frame.quoted[start + len(code) :].strip("^~")):
                    neighbours = sum(
                        len(each) > 1 and each in frame.excerpt for each in codes[max(row - 4, 0) : row + 3]
                    )
                    fit = _Fit(True, shared, has_the_function, -start, len(code), neighbours, nearness)
                elif has_the_function:
                    fit = _Fit(False, shared, True, 0, 0, 0, nearness)
                else:
                    continue
                is_exact = fit.has_the_code or (not frame.quoted and row == frame.row)
                yield fit, OwnFrame(frame, file, cell.number, row, lines[row - 1], is_exact)

    def _open(self, file: Path) -> Document | None:
        data = self._workspace.read(file)
        try:
            return None if data is None else open_document(file, data)
        except (SourceError, RecursionError):
            return None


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
