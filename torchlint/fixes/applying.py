"""Applies fixes to a document."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence

from torchlint.findings import Finding
from torchlint.source.document import Document, Edit, Location, SourceError
from torchlint.source.opening import open_document
from torchlint.source.parsing import compiles, parse

_Placed = tuple[int | None, Edit]


def apply_fixes(document: Document, findings: Sequence[Finding]) -> tuple[bytes, list[Finding]]:
    """The new bytes, and the findings whose fix is in them. A fix that overlaps another waits for the next pass."""
    chosen: list[Finding] = []
    taken: list[_Placed] = []  # in order, and apart from each other
    for finding in findings:
        edits = distinct_edits([finding])
        if not any(_overlap(new, old) for new in edits for old in _neighbours(taken, new)):
            chosen.append(finding)
            for new in (each for each in edits if each not in _neighbours(taken, each)):
                insort(taken, new, key=_position)
    data = _valid_result(document, chosen)
    if data is None:
        chosen = next(([each] for each in findings if _valid_result(document, [each]) is not None), [])
        data = _valid_result(document, chosen)
    return document.data if data is None else data, chosen


def distinct_edits(findings: Sequence[Finding]) -> list[_Placed]:
    """Two fixes that need the same import add it once."""
    return list(dict.fromkeys((each.cell, edit) for each in findings if each.fix for edit in each.fix.edits))


def _position(placed: _Placed) -> tuple[int, Location]:
    return placed[0] or 0, placed[1].location


def _neighbours(taken: list[_Placed], placed: _Placed) -> list[_Placed]:
    """The last edit that starts before this one, and the first two that don't: one may be this very edit."""
    index = bisect_left(taken, _position(placed), key=_position)
    return taken[max(index - 1, 0) : index + 2]


def _overlap(first: _Placed, second: _Placed) -> bool:
    (cell, a), (other_cell, b) = first, second
    is_same_import = a == b and a.content.lstrip().startswith("import ")
    return cell == other_cell and not is_same_import and a.location <= b.end_location and b.location <= a.end_location


def _valid_result(document: Document, findings: Sequence[Finding]) -> bytes | None:
    cells = {finding.cell for finding in findings}
    try:
        edited = open_document(document.path, document.edited(distinct_edits(findings)))
        if any(problem.cell in cells for problem in parse(edited).problems):
            return None
    except (SourceError, UnicodeError):
        return None
    return edited.data if all(compiles(edited, cell) or not compiles(document, cell) for cell in cells) else None
