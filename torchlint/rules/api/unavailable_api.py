from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.standing import stands_as, subject
from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.flow.logic import ALWAYS
from torchlint.library.core.changes import Standing
from torchlint.library.core.versions import with_companions
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL803",
    "unavailable-api",
    "A function, a module or an argument is newer than the project's pin",
    on=ChangedApiUsed,
    is_local=True,
)
def check(event: ChangedApiUsed, context: Context) -> Iterator[Report]:
    change = event.change
    # An opaque condition may be a version check that another file made.
    if stands_as(Standing.UNAVAILABLE, event, context.analysis, context.versions) and event.scene.is_reached_whenever(
        ALWAYS
    ):
        allowed = with_companions(context.versions).allowed[change.library]
        yield Report(
            "error",
            f"{subject(event)} is new in {change.library} {change.added}, and the project requires `{allowed}`",
            label="fails in every release that the project allows",
            help=f"require `{change.library}>={change.added}`, or do without it",
        )
