from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import BatchTakenForSequence
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule(
    "TL658", "batch-taken-for-sequence", "A layer reads a loader's batch axis as the sequence", on=BatchTakenForSequence
)
def check(event: BatchTakenForSequence, context: Context) -> Iterator[Report]:
    yield reported(event, "mixes the samples of a batch")
