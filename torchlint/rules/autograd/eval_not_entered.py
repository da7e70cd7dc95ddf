from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.modes import EvaluatedInTrainingMode
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL511", "eval-not-entered", "A model is evaluated in training mode", on=EvaluatedInTrainingMode, is_default=False
)
def check(event: EvaluatedInTrainingMode, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "the model is evaluated without `eval()`",
            label="dropout is on, and batch norm uses and keeps this batch's statistics",
            help="call `model.eval()` first: `no_grad` doesn't do that",
            trace=(Note(event.layer, "this depends on the mode"), event.why),
        )
