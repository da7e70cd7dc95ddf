from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.hot_loops import ConstantSentAgain
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL904",
    "transfer-in-loop",
    "The same values are copied to the GPU for every batch",
    on=ConstantSentAgain,
    is_local=True,
    is_default=False,
    aliases=("TG013",),
)
def check(event: ConstantSentAgain, context: Context) -> Iterator[Report]:
    yield Report(
        "advice",
        f"{quoted(event.scene.site.receiver, 'this tensor')} doesn't change in the loop, and is copied in every pass",
        label="copies the same values again",
        help="move it once, before the loop",
        trace=(*event.transfer.trace, event.batch),
    )
