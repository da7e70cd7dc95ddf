"""What a check returns: plain data, with no reference to the analysis that made it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torchlint.source.document import Edit, Location

Severity = Literal["error", "warning", "advice"]
Applicability = Literal["safe", "unsafe"]


@dataclass(frozen=True)
class Step:
    """One fact in the chain that leads to a finding."""

    filename: Path
    cell: int | None
    location: Location
    end_location: Location
    message: str


@dataclass(frozen=True)
class Fix:
    """Edits to the finding's own file and cell. A safe fix changes the result of no run that worked."""

    applicability: Applicability
    message: str
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Finding:
    """`cell` counts all of a notebook's cells from 1, and is None in a script."""

    code: str
    name: str
    severity: Severity
    message: str
    filename: Path
    cell: int | None
    location: Location
    end_location: Location
    label: str = ""
    help: str = ""
    trace: tuple[Step, ...] = ()
    fix: Fix | None = None


@dataclass(frozen=True)
class Notice:
    """A fault in the configuration or in a version's pin. It is told once, however many checked files rest on it."""

    filename: Path
    row: int | None
    message: str


@dataclass(frozen=True)
class VersionOrigin:
    """The versions of a library that a file was checked for, and the files and rows that say so."""

    library: str
    allowed: str
    places: tuple[tuple[Path, int | None], ...]  # none for the `versions` setting
