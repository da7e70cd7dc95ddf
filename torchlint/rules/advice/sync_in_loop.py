from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.hot_loops import SyncedInInnerLoop
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL903",
    "sync-in-loop",
    "An inner loop waits for the GPU many times for each batch",
    on=SyncedInInnerLoop,
    is_default=False,
    aliases=("TG007",),
)
def check(event: SyncedInInnerLoop, context: Context) -> Iterator[Report]:
    yield Report(
        "advice",
        f"`.{event.transfer.method}()` waits for the GPU many times for each batch",
        label="waits in every pass of the inner loop",
        help="compute on the whole tensor, or fetch it once before the inner loop with `.tolist()` or `.cpu()`",
        trace=(event.batch, *event.transfer.trace),
    )
