"""What the server has its worker do. All that needs the parser is here, since the parser can crash."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from torchlint.engine.ignoring import with_ignore_comments
from torchlint.findings import Finding
from torchlint.fixes.applying import apply_fixes
from torchlint.source.workspace import Workspace

T = TypeVar("T")

_NICENESS = 15


def with_unsaved(unsaved: Mapping[Path, bytes], job: Callable[[Workspace], T], workspace: Workspace) -> T:
    workspace.renew(unsaved)
    return job(workspace)


def in_the_background(job: Callable[[Workspace], T], workspace: Workspace) -> T:
    """From now on, this worker gives way to others when cores are short."""
    if sys.platform == "win32":
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:  # on Linux each thread has its own priority, and psutil would set the main one's
        os.nice(max(_NICENESS - os.nice(0), 0))
    return job(workspace)


def remedies(path: Path, findings: Sequence[Finding], workspace: Workspace) -> tuple[list[Finding], list[Finding]]:
    """The findings whose fix leaves valid code, and the findings again with a comment that silences them as the fix."""
    source = workspace.source(path, partial=True)
    if source is None:
        return [], []
    fixable = [finding for finding in findings if finding.fix and apply_fixes(source.document, [finding])[1]]
    return fixable, list(with_ignore_comments(source, findings))
