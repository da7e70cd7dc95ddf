from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import WrongLayout
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL652", "input-layout", "A layer's input has its channels last, or lacks an axis", on=WrongLayout)
def check(event: WrongLayout, context: Context) -> Iterator[Report]:
    yield reported(event)
