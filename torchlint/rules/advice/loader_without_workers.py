from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.loader_speed import LoaderStalls
from torchlint.rules.rule import Context, Report, rule

_WORDING = {
    "num_workers": (
        "this loader has no workers, though its samples take work to prepare",
        "the model waits while each batch is prepared",
        "pass `num_workers`, or `num_workers=0` to say that you want none",
    ),
    "pin_memory": (
        "this loader's batches are sent with `non_blocking=True`, and aren't pinned",
        "a copy from ordinary memory can't overlap with the GPU's work",
        "pass `pin_memory=True`",
    ),
}


@rule(
    "TL906",
    "loader-without-workers",
    "A `DataLoader` lacks the workers or the pinning that its use calls for",
    on=LoaderStalls,
    is_local=True,
    is_default=False,
    aliases=("TOR401", "TG004"),
)
def check(event: LoaderStalls, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.guard):
        yield Report("advice", *_WORDING[event.option], trace=(event.why,))
