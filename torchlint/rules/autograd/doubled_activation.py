from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.activations import ActivatedAgain
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL513",
    "doubled-activation",
    "Probabilities are given to something that expects raw scores",
    on=ActivatedAgain,
    aliases=("TG005", "TG006"),
)
def check(event: ActivatedAgain, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        needs_logarithms = event.consumer == "nll_loss"
        yield Report(
            "error" if event.consumer not in ("softmax", "sigmoid") else "warning",
            f"`{event.consumer}` "
            + (
                "needs log-probabilities, and gets probabilities"
                if needs_logarithms
                else f"applies {event.first.name} to what has already been through it"
            ),
            label="runs, and learns slowly or not at all",
            help="use `log_softmax`"
            if needs_logarithms
            else f"pass the raw scores, and apply {event.first.name} only to report results",
            trace=(Note(event.first.site, f"this applies {event.first.name}"),),
        )
