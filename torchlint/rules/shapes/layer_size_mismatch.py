from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.shapes import LayerMisfit
from torchlint.fixes.patch import Patch, replace
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported
from torchlint.source import tree


@rule(
    "TL651",
    "layer-size-mismatch",
    "A layer gets another number of features or channels than it was made for",
    on=LayerMisfit,
)
def check(event: LayerMisfit, context: Context) -> Iterator[Report]:
    yield reported(event, fix=partial(_resized, event))


def _resized(event: LayerMisfit) -> Patch | None:
    """Only a size that is written out: a name may serve other layers too."""
    size, argument = event.misfit.actual, event.argument
    if not isinstance(size, int) or argument is None:
        return None
    if not all(isinstance(each, tree.Constant | tree.Binary) for each in argument.node.walk()):
        return None
    return Patch("unsafe", f"Make it {size}", [replace(argument, str(size))])
