from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.labels import LossMissing
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL255", "loss-without-labels", "The loss is taken of a model that has no labels, or no head", on=LossMissing)
def check(event: LossMissing, context: Context) -> Iterator[Report]:
    if not event.scene.is_inevitable(event.guard) or event.scene.error_is_expected:
        return
    if event.has_a_head:
        yield Report(
            "error",
            "the loss is None, since the model got no `labels`",
            label="fails on None",
            help="pass `labels=` to the model",
            trace=(Note(event.cause, "the model is run without labels"),),
            cause=event.cause,
        )
    else:
        yield Report(
            "error",
            "the model has no head, so it gives the trainer no loss",
            label="training fails at its first step",
            help="load a class with a head, such as `AutoModelForSequenceClassification` or `AutoModelForCausalLM`",
            trace=(Note(event.cause, "this model gives only hidden states"),),
        )
