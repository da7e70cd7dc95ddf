from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import ImpossibleView
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL653", "impossible-view", "A reshape or a split asks for another number of elements", on=ImpossibleView)
def check(event: ImpossibleView, context: Context) -> Iterator[Report]:
    yield reported(event)
