"""Fixes as a unified diff. A script's diff is made of its own bytes, so that `patch` can apply it."""

from __future__ import annotations

import difflib
import os
from pathlib import Path

from torchlint.reports.text import shown_path
from torchlint.source.opening import open_document


def render(path: Path, before: bytes, after: bytes) -> bytes:
    old, new = open_document(path, before), open_document(path, after)
    if not old.is_notebook:
        return _diff(shown_path(path), before, after)
    return b"".join(
        _diff(
            f"{shown_path(path)}:cell {cell.number}",
            *(each.source(cell.number).encode() + b"\n" for each in (old, new)),
        )
        for cell in old.cells
    )


def _diff(name: str, before: bytes, after: bytes) -> bytes:
    sides = [each.splitlines(keepends=True) for each in (before, after)]
    lines = difflib.diff_bytes(difflib.unified_diff, sides[0], sides[1], os.fsencode(name), os.fsencode(name))
    return b"".join(
        line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n" for line in lines
    )
