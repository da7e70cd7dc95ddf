from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.empty_weights import UnfilledModelRun
from torchlint.rules.rule import Context, Report, rule


@rule("TL211", "unfilled-weights", "A model is run after `to_empty`, with nothing in its weights", on=UnfilledModelRun)
def check(event: UnfilledModelRun, context: Context) -> Iterator[Report]:
    if not event.scene.is_possible(-event.guard) and event.scene.is_possible():
        yield Report(
            "error",
            "the model's weights are whatever was in memory",
            label="computes with uninitialized values",
            help="load a checkpoint, or call each layer's `reset_parameters()`, after `to_empty`",
            trace=(event.note,),
        )
