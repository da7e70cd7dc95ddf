from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.accumulation import AccumulatedUnscaled
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL415",
    "accumulation-not-scaled",
    "Gradients of several batches are summed, and not averaged",
    on=AccumulatedUnscaled,
    aliases=("TG014",),
)
def check(event: AccumulatedUnscaled, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "the losses of several batches are summed into one step",
            label="the gradient grows with the number of batches",
            help="divide the loss by that number",
            trace=event.trace,
        )
