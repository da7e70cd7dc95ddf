"""A renamed keyword that is also an attribute."""

from __future__ import annotations

from dataclasses import replace

from torchlint.fixes.patch import Patch
from torchlint.library.core.changes import Change


def unsafe_if_readable(change: Change, patch: Patch | None) -> Patch | None:
    """Code may read the setting back by its old name, and then gets the default."""
    return replace(patch, applicability="unsafe") if patch and change.is_an_attribute else patch
