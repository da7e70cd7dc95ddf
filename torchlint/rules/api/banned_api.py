from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.banned import BannedApiUsed
from torchlint.rules.rule import Context, Report, rule


@rule("TL807", "banned-api", "The configuration bans this module, function or method", on=BannedApiUsed, is_local=True)
def check(event: BannedApiUsed, context: Context) -> Iterator[Report]:
    reason = " ".join(event.message.split())
    yield Report(
        "warning",
        f"`{event.name}` is banned" + f": {reason}" * bool(reason),
        label="the configuration lists it under `banned-api`",
        help="",
    )
