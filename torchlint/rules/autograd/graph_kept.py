from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.accumulation import GraphsPiledUp
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL502", "graph-kept", "Losses are summed with their graphs during evaluation", on=GraphsPiledUp, aliases=("TG001",)
)
def check(event: GraphsPiledUp, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "this sum keeps the activations of every batch alive",
            label="memory grows until the loop ends",
            help="evaluate under `torch.no_grad()`, or add `.item()`",
            trace=event.trace,
        )
