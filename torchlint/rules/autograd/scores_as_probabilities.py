from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.activations import ScoresTakenAsProbabilities
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL521",
    "scores-as-probabilities",
    "Raw scores are given to something that expects probabilities",
    on=ScoresTakenAsProbabilities,
)
def check(event: ScoresTakenAsProbabilities, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard) and not event.scene.error_is_expected:
        is_a_loss, given = event.consumer == "binary_cross_entropy", "raw scores"
        if event.last.name == "log_softmax":
            given = "their logarithms"
        yield Report(
            "error",
            f"`{event.consumer}` needs probabilities, and gets {given}",
            label="raises, or silently takes them for other probabilities",
            help="use `BCEWithLogitsLoss`" if is_a_loss else "pass them as `logits=`",
            trace=(Note(event.last.site, "this gives values that may be negative"),),
        )
