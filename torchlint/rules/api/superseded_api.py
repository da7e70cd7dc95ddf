from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.standing import stands_as, subject
from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.migrations import migrate
from torchlint.library.core.changes import Standing
from torchlint.rules.api.grading import unsafe_if_readable
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL805",
    "superseded-api",
    "Only the documentation, or only some allowed releases, deprecate this",
    on=ChangedApiUsed,
    is_local=True,
    is_default=False,
    aliases=("TOR003", "TOR101", "TOR103", "TOR201", "TOR202"),
)
def check(event: ChangedApiUsed, context: Context) -> Iterator[Report]:
    change, versions = event.change, context.versions
    if stands_as(Standing.SUPERSEDED, event, context.analysis, versions):
        yield Report(
            "warning",
            f"{subject(event)} is deprecated in {change.library} {change.deprecated} and later",
            label="still works, without a warning" if change.is_quiet else "warns in those releases",
            help=change.remedy(versions),
            fix=lambda: unsafe_if_readable(change, migrate(event, versions, context.program)),
        )
