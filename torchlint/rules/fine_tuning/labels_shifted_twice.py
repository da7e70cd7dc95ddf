from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.shifts import LabelsShiftedTwice
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL254",
    "labels-shifted-twice",
    "Labels are shifted for a model that shifts them itself",
    on=LabelsShiftedTwice,
)
def check(event: LabelsShiftedTwice, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            "the labels are one place ahead of the ids, and the model shifts them again",
            label="the loss is silently that of the token after the next",
            help="give the model labels that line up with its ids, as in `labels=input_ids`",
            trace=(
                Note(event.model, "this model shifts its labels"),
                Note(event.ids, "the ids"),
                Note(event.labels, "the labels start one place later"),
            ),
        )
