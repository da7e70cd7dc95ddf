"""The fix that the rules about changed API share."""

from __future__ import annotations

from dataclasses import replace

from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.migrations import migrate
from torchlint.fixes.patch import Patch
from torchlint.rules.rule import Context


def migration(event: ChangedApiUsed, context: Context) -> Patch | None:
    patch = migrate(event, context.versions, context.program)
    return replace(patch, applicability="unsafe") if patch and event.change.is_an_attribute else patch
