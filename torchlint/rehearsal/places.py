"""From the lines that a running program names to places in its source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchlint.engine.places import node_at
from torchlint.engine.runs import absolute
from torchlint.findings import Finding, Step
from torchlint.flow.events import Site
from torchlint.runtime.guest.protocol import Line, Note
from torchlint.source.document import Location
from torchlint.source.workspace import Workspace

_CELL = re.compile(r"(.*):cell (\d+)")


def file_and_cell(name: str) -> tuple[Path, int | None]:
    found = _CELL.fullmatch(name)
    return (absolute(found[1]), int(found[2])) if found else (absolute(name), None)


def as_step(finding: Finding, message: str) -> Step:
    return Step(finding.filename, finding.cell, finding.location, finding.end_location, message)


def on_other_lines(steps: Sequence[Step], shown: Sequence[Finding | Step]) -> tuple[Step, ...]:
    taken = {(each.filename, each.cell, each.location.row) for each in shown}
    return tuple(each for each in steps if (each.filename, each.cell, each.location.row) not in taken)


class Places:
    def __init__(self, workspace: Workspace, program: Path) -> None:
        """`program` stands for a line that can't be shown, such as one in a file that only the trial had."""
        self.workspace = workspace
        self._program = program
        self._lines: dict[str, list[str]] = {}

    def text(self, line: Line) -> str:
        name, row = line
        if name not in self._lines:
            path, cell = file_and_cell(name)
            source = self.workspace.source(path, partial=True) if name else None
            self._lines[name] = source.document.source(cell).split("\n") if source else []
        return self._lines[name][row - 1].rstrip() if 0 < (row or 0) <= len(self._lines[name]) else ""

    def step(self, line: Line, message: str) -> Step:
        if not (text := self.text(line)):
            return Step(self._program, None, Location(1, 1), Location(1, 1), message)
        start, end = _start_of_code(line[1], text), Location(line[1], len(text) + 1)
        if site := self.statement_at(line):
            end = min(end, site.source.document.locate(site.node.end))  # without a comment
        return Step(*file_and_cell(line[0]), start, max(start, end), message)

    def steps(self, notes: Iterable[Note]) -> tuple[Step, ...]:
        shown = (self.step((name, row), message) for name, row, message in notes if self.text((name, row)))
        return tuple(dict.fromkeys(shown))

    def statement_at(self, line: Line) -> Site | None:
        text = self.text(line)
        return self._statement(*file_and_cell(line[0]), _start_of_code(line[1], text)) if text else None

    def statement_of(self, place: Finding | Step) -> Site | None:
        return self._statement(place.filename, place.cell, place.location)

    def _statement(self, path: Path, cell: int | None, at: Location) -> Site | None:
        source = self.workspace.source(path, partial=True)
        if source is None or cell not in [each.number for each in source.document.cells]:
            return None
        node = node_at(source, source.document.offset(cell, at))
        return Site(source, source.statement(node)) if node else None


def _start_of_code(row: int, text: str) -> Location:
    return Location(row, len(text) - len(text.lstrip()) + 1)
