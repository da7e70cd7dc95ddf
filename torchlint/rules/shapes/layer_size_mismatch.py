from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.shapes import LayerMisfit
from torchlint.fixes.sizes import resized
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported


@rule(
    "TL651",
    "layer-size-mismatch",
    "A layer gets another number of features or channels than it was made for",
    on=LayerMisfit,
)
def check(event: LayerMisfit, context: Context) -> Iterator[Report]:
    yield reported(event, fix=partial(resized, event.argument, event.misfit.actual))
