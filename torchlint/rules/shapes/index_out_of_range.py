from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.shapes import IndexPastSize
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule("TL659", "index-out-of-range", "An index, a label or an axis is past a known size", on=IndexPastSize)
def check(event: IndexPastSize, context: Context) -> Iterator[Report]:
    yield reported(event)
