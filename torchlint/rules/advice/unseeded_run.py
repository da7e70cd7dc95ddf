from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.seeds import TrainedUnseeded
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL908",
    "unseeded-run",
    "A script trains from random weights and sets no seed",
    on=TrainedUnseeded,
    is_default=False,
    aliases=("TG008",),
)
def check(event: TrainedUnseeded, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "advice",
            "this script trains from random weights, and sets no seed",
            label="gives another model in every run",
            help="call `torch.manual_seed(...)` before the model is built",
            trace=(Note(event.layer, "these weights start at random"),),
        )
