from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.scalers import ScaledWithoutAutocast
from torchlint.rules.rule import Context, Report, rule


@rule("TL411", "scaler-without-autocast", "A loss is scaled, and nothing runs under autocast", on=ScaledWithoutAutocast)
def check(event: ScaledWithoutAutocast, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.enabled):
        yield Report(
            "warning",
            "the loss is scaled for mixed precision, but the model is not run under `autocast`",
            label="saves no time and no memory",
            help="run the forward pass under `torch.autocast`",
            trace=event.trace,
        )
