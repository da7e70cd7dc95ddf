from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import Indivisible
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL655", "heads-do-not-divide", "A width isn't a multiple of its heads or groups", on=Indivisible)
def check(event: Indivisible, context: Context) -> Iterator[Report]:
    yield reported(event)
