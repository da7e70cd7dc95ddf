from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.adapters import OptimizerPredatesAdapter
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL256",
    "optimizer-before-adapter",
    "An optimizer is created before the adapter that it should train",
    on=OptimizerPredatesAdapter,
)
def check(event: OptimizerPredatesAdapter, context: Context) -> Iterator[Report]:
    if event.training.needs_no_coincidence(event.guard):
        yield Report(
            "error",
            "this freezes the parameters that the optimizer has, and adds others that it lacks",
            label="the adapter is silently never trained",
            help="create the optimizer afterwards, from the adapted model",
            trace=(
                Note(event.optimizer, "the optimizer takes the parameters of the base model"),
                Note(event.training.site, "and is used for training"),
            ),
        )
