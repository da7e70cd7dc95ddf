"""What is asked about one file, and the answer. A run that the cache answers needs these, and none of the analysis."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torchlint.config.settings import Settings
from torchlint.findings import Finding, Notice, VersionOrigin
from torchlint.rules.rule import PluginError

FixMode = Literal["safe", "unsafe", "ignore"]  # "ignore" adds comments that silence the findings


@dataclass(frozen=True)
class Task:
    path: Path
    settings: Settings
    data: bytes | None = None  # in place of what is on disk
    fix: FixMode | None = None
    skips_shapes: bool = False  # another worker makes that run
    skips_fixes: bool = False  # the proof that one is safe takes a second analysis


@dataclass
class FileResult:
    """With fixes, `findings` are those that remain in `fixed_data`."""

    path: Path
    findings: list[Finding] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    unresolved_imports: list[str] = field(default_factory=list)
    depends_on: dict[str, str] = field(default_factory=dict)
    versions: list[VersionOrigin] = field(default_factory=list)
    setup_notices: list[Notice] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    original_data: bytes | None = None
    fixed_data: bytes | None = None
    error: str | None = None  # a fault of torchlint's or a plugin's, or a fix that couldn't be written
    is_repeatable: bool = True  # else it may be down to the machine, and isn't cached


def can_be_fixed(finding: Finding, mode: FixMode | None) -> bool:
    return finding.fix is not None and mode in (finding.fix.applicability, "unsafe")


def internal_error(error: Exception) -> str:
    if isinstance(error, PluginError):
        return str(error)
    where = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(where.filename).name}:{where.lineno}"
    return f"internal error, please report it: {type(error).__name__}: {error!s:.200} ({place})"
