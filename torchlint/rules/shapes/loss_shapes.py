from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import LossMisfit
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL657", "loss-shapes", "A loss gets a prediction and a target that don't match", on=LossMisfit)
def check(event: LossMisfit, context: Context) -> Iterator[Report]:
    yield reported(event, "compares every prediction with every target")
