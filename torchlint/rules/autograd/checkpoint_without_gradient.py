from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.backward import CheckpointWithoutGradient
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL508",
    "checkpoint-without-gradient",
    "A reentrant `checkpoint` gets no input that requires a gradient",
    on=CheckpointWithoutGradient,
)
def check(event: CheckpointWithoutGradient, context: Context) -> Iterator[Report]:
    if event.backward.is_inevitable(event.guard):
        yield Report(
            "error",
            "no input of this reentrant checkpoint requires a gradient, so its weights get none",
            label="is left out of the backward pass",
            help="pass `use_reentrant=False`",
            trace=event.trace,
        )
