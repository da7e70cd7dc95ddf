from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import OperandMisfit
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL656", "operand-shapes", "Tensors that are combined have shapes that don't fit", on=OperandMisfit)
def check(event: OperandMisfit, context: Context) -> Iterator[Report]:
    yield reported(event)
