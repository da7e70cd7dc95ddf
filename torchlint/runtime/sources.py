"""The code that the guest runs in place of a file: a notebook's cells, or a script with some fixes applied."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlint.config.options import UsageError
from torchlint.engine.runs import absolute
from torchlint.source.document import Document, SourceError
from torchlint.source.magics import mask_magics
from torchlint.source.opening import is_notebook, open_document

Pieces = list[dict[str, Any]]
Marks = Mapping[str, tuple[int | None, list[int]]]


def open_program(path: Path) -> Document:
    try:
        return open_document(path, path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except SourceError as error:
        raise UsageError(f"{path}: {error}") from error


def pieces(document: Document, marks: Marks) -> Pieces:
    """`marks` has the cell and the rows of the statements whose running is to be reported."""
    return [
        {
            "name": f"{document.path}:cell {cell.number}",
            "text": mask_magics(document.source(cell.number)) if document.is_notebook else document.text,
            "marks": {name: rows for name, (number, rows) in marks.items() if number == cell.number},
        }
        for cell in document.cells
    ]


def notebook_sources(script: Path | None) -> dict[str, list[dict[str, Any]]]:
    """For a plan. The guest can't read a notebook, so it is given the cells."""
    return {str(script.resolve()): pieces(open_program(absolute(script)), {})} if script and is_notebook(script) else {}
