from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.training import QuantizedModelTrained
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL209",
    "quantized-training-without-adapter",
    "A quantized model is given to a Trainer with no adapter",
    on=QuantizedModelTrained,
)
def check(event: QuantizedModelTrained, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard) and event.scene.is_possible(event.guard, by_default=True):
        yield Report(
            "error",
            "a quantized model has no weights that can be trained, and no adapter is attached",
            label="raises ValueError",
            help="wrap the model with `peft.get_peft_model` first",
            trace=event.quantization.trace,
        )
