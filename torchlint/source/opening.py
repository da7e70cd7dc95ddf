"""From a file to a document: a script or a notebook."""

from __future__ import annotations

from pathlib import Path

from torchlint.source.document import Document, Problem, SourceError
from torchlint.source.notebook import Notebook
from torchlint.source.script import Script

MAX_SOURCE_CHARACTERS = 2_000_000
TOO_LONG = Problem("too-complex", f"the file has over {MAX_SOURCE_CHARACTERS:,} characters of source")

_MAX_SCRIPT_BYTES = 4 * MAX_SOURCE_CHARACTERS + 3  # in UTF-8, after a BOM


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def read_source(path: Path) -> bytes:
    """Of a script that is far too long, only as much as shows that it is. Raises OSError."""
    with path.open("rb") as file:
        is_huge = path.suffix == ".py" and path.stat().st_size > _MAX_SCRIPT_BYTES
        return file.read(_MAX_SCRIPT_BYTES + 1 if is_huge else -1)


def open_document(path: Path, data: bytes) -> Document:
    """Raises SourceError for bytes that hold no source."""
    if not is_notebook(path) and len(data) > _MAX_SCRIPT_BYTES:
        raise SourceError(TOO_LONG)
    return Notebook(path, data) if is_notebook(path) else Script(path, data)
