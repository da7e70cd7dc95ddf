from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import CheckpointMisfit
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL660", "checkpoint-size-mismatch", "Weights are loaded into a model of another size", on=CheckpointMisfit)
def check(event: CheckpointMisfit, context: Context) -> Iterator[Report]:
    yield reported(event)
