from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.skipped_batches import BatchSkippedAlone
from torchlint.rules.rule import Context, Report, rule


@rule("TL713", "rank-skips-batch", "One process may skip a backward pass that the others wait in", on=BatchSkippedAlone)
def check(event: BatchSkippedAlone, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "only rank 0 leaves the training loop here"
            if event.ends_the_loop
            else "each process decides by itself whether to skip the backward pass",
            label="where they disagree, the job hangs or falls out of step",
            help="let all agree with an `all_reduce` of the answer, and then act together",
            trace=event.trace,
            cause=event.trace[0].site,
        )
