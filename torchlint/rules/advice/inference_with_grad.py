from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.inference import PredictedWithGraph
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL902",
    "inference-with-grad",
    "A model predicts with autograd on",
    on=PredictedWithGraph,
    is_local=True,
    is_default=False,
    aliases=("TG002",),
)
def check(event: PredictedWithGraph, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "advice",
            "this run records a graph, and its result is only read",
            label="keeps every activation for a backward pass that never comes",
            help="run it under `with torch.no_grad():`",
            trace=(Note(event.switched, "`eval()` leaves autograd on"),),
        )
