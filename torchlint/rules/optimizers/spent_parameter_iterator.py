from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.parameters import SpentIteratorGiven
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL405", "spent-parameter-iterator", "An iterator of parameters is used a second time", on=SpentIteratorGiven)
def check(event: SpentIteratorGiven, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"{quoted(event.written, 'an iterator of parameters')} has already been used up",
            label="raises ValueError" if event.raises else "gets no parameters, and silently does nothing with them",
            help="keep the parameters in a `list(...)`",
            trace=(Note(event.spent, "this runs the iterator to its end"),),
        )
