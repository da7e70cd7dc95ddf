from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.samplers import EpochNeverSet
from torchlint.rules.rule import Context, Report, rule


@rule("TL709", "missing-set-epoch", "A shuffling `DistributedSampler` is never told the epoch", on=EpochNeverSet)
def check(event: EpochNeverSet, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.guard):
        yield Report(
            "warning",
            "this sampler's `set_epoch` is never called",
            label="shuffles in the same way for every epoch",
            help="call `sampler.set_epoch(epoch)` at the start of each epoch",
            trace=event.trace,
        )
