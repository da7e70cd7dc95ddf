from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.standing import stands_as, subject
from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.migrations import migrate
from torchlint.library.core.changes import Standing
from torchlint.library.core.versions import Share
from torchlint.rules.api.grading import unsafe_if_readable
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL801",
    "removed-api",
    "A function, a module or an argument was removed from the library",
    on=ChangedApiUsed,
    is_local=True,
    aliases=("TOR001", "TOR004", "TOR101", "TOR103"),
)
def check(event: ChangedApiUsed, context: Context) -> Iterator[Report]:
    change, versions = event.change, context.versions
    if stands_as(Standing.REMOVED, event, context.analysis, versions):
        always_fails = change.older_than(change.removed, versions) is Share.NONE
        yield Report(
            "error" if always_fails else "warning",
            f"{subject(event)} was removed in {change.library} {change.removed}",
            label="fails in " + ("every release that the project allows" if always_fails else "that release and later"),
            help=change.remedy(versions) or f"drop it, or require `{change.library}<{change.removed}`",
            fix=lambda: unsafe_if_readable(change, migrate(event, versions, context.program)),
        )
