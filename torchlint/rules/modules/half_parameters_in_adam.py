from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.steps import HalfParametersInAdam
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL606",
    "half-parameters-in-adam",
    "Adam updates float16 parameters with its default `eps`",
    on=HalfParametersInAdam,
)
def check(event: HalfParametersInAdam, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            "Adam's `eps` of 1e-8 is zero in float16, so a small gradient is divided by zero",
            label="turns the weights into NaN",
            help="keep the parameters in float32 or bfloat16, and use autocast",
            trace=event.dtype.trace,
        )
