from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.modes import TrainedInEvalMode
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL510", "eval-not-left", "Training goes on in evaluation mode", on=TrainedInEvalMode, aliases=("TG011",))
def check(event: TrainedInEvalMode, context: Context) -> Iterator[Report]:
    everywhere = context.analysis.events_at(event.scene.site.node, TrainedInEvalMode)
    is_harmless = event.sensitive is False or (
        event.sensitive is None and any(each.sensitive is False for each in everywhere)
    )
    if event.scene.is_possible() and not is_harmless:
        yield Report(
            "error" if event.sensitive else "warning",
            "the model is never switched back with `train()`",
            label="from here on, dropout is off and batch norm is frozen",
            help="call `model.train()` after the evaluation, or at the start of each epoch",
            trace=(
                *([Note(event.switch, "the method switches its model here")] if event.switch else []),
                *([Note(event.layer, "this depends on the mode")] if event.layer else []),
                Note(event.run.site, "the next pass trains in evaluation mode"),
            ),
        )
