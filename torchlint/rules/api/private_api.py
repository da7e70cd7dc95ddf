from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.standing import stands_as, subject
from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.migrations import migrate
from torchlint.library.core.changes import Standing
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL806",
    "private-api",
    "A private name has a public twin",
    on=ChangedApiUsed,
    is_local=True,
    is_default=False,
    aliases=("TOR104", "TOR105"),
)
def check(event: ChangedApiUsed, context: Context) -> Iterator[Report]:
    if stands_as(Standing.PRIVATE, event, context.analysis, context.versions):
        yield Report(
            "warning",
            f"{subject(event)} is private",
            label="may move in any release",
            help=event.change.remedy(context.versions),
            fix=lambda: migrate(event, context.versions, context.program),
        )
