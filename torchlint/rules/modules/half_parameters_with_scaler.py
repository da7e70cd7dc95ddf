from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.steps import HalfParametersScaled
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL605",
    "half-parameters-with-scaler",
    "Float16 parameters are trained with a gradient scaler",
    on=HalfParametersScaled,
)
def check(event: HalfParametersScaled, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard, given=event.scales):
        yield Report(
            "error",
            "the trainable parameters are float16, and a gradient scaler refuses to unscale those",
            label="raises ValueError at the first step",
            help="keep the parameters in float32: autocast does the computing in float16",
            trace=event.dtype.trace,
        )
