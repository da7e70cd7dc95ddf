from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.refusals import GradientOfIntegers
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL615", "integer-requires-grad", "A tensor of integers or booleans is to require a gradient", on=GradientOfIntegers
)
def check(event: GradientOfIntegers, context: Context) -> Iterator[Report]:
    if event.fails:
        yield Report(
            "error",
            f"only floats can require a gradient, and this is {event.dtype.name}",
            label="raises RuntimeError",
            help="make it of floats, or keep it as a buffer if it isn't to be trained",
            trace=event.dtype.trace,
        )
