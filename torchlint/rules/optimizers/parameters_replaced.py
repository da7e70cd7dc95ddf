from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.steps import ParametersReplaced
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL403",
    "parameters-replaced",
    "A model gets new parameters after its optimizer took the old ones",
    on=ParametersReplaced,
    supersedes=("optimizer-before-move",),
)
def check(event: ParametersReplaced, context: Context) -> Iterator[Report]:
    if event.step.needs_no_coincidence(event.guard):
        yield Report(
            "error",
            f"{event.how} gives the model parameters that its optimizer doesn't have",
            label="these are silently never trained",
            help="create the optimizer afterwards",
            trace=(
                Note(event.optimizer, "the optimizer takes the old parameters"),
                Note(event.step.site, "and goes on with them"),
            ),
        )
