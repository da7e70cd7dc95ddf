from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.conversions import MoveWithoutTarget
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL112",
    "move-without-target",
    "`.to()` is called with no device and no dtype",
    on=MoveWithoutTarget,
    is_local=True,
    supersedes=("discarded-conversion",),
)
def check(event: MoveWithoutTarget, context: Context) -> Iterator[Report]:
    message = "`.to()` has no argument, so it does nothing"
    yield Report("warning", message, label="moves nowhere", help="name the device, or remove the call")
