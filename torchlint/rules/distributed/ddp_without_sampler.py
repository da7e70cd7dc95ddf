from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.whole_dataset import DatasetNotSplit
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL714",
    "ddp-without-sampler",
    "Every process of a DDP job trains on the whole dataset",
    on=DatasetNotSplit,
    aliases=("TG012",),
)
def check(event: DatasetNotSplit, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "this loader doesn't split its dataset between the processes",
            label="so each of them repeats the others' work",
            help="pass `sampler=DistributedSampler(dataset)`",
            trace=event.trace,
        )
