from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.availability import QuestionNotAsked
from torchlint.fixes.patch import Patch, append
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL108",
    "availability-not-called",
    "`torch.cuda.is_available` is tested, and never called",
    on=QuestionNotAsked,
    is_local=True,
)
def check(event: QuestionNotAsked, context: Context) -> Iterator[Report]:
    yield Report(
        "error",
        f"`{event.name}` is a function, so this is always true",
        label="is not called",
        help="add `()`",
        fix=lambda: Patch("unsafe", "Call it", append(event.scene.site, "()")),
    )
