from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.workers import WorkersRepeatEachOther
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL712",
    "workers-repeat-data",
    "Every worker of a loader gives the same samples or random numbers",
    on=WorkersRepeatEachOther,
)
def check(event: WorkersRepeatEachOther, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "warning",
            "the workers all " + ("draw the same random numbers" if event.is_generator else "give the whole dataset"),
            label="silently repeats data",
            help="give each worker its own part, or seed, from `torch.utils.data.get_worker_info()`",
            trace=(event.cause,),
        )
