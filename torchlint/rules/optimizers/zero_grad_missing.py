from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.clearing import GradientsNeverCleared
from torchlint.fixes.patch import Patch, insert_line, is_repeatable
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL406",
    "zero-grad-missing",
    "An optimizer steps again with no `zero_grad` in between",
    on=GradientsNeverCleared,
    aliases=("TG003",),
)
def check(event: GradientsNeverCleared, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and event.is_evident(context.project):
        yield Report(
            "error" if event.is_all_seen else "warning",
            "the gradients are not cleared between two steps"
            if event.is_all_seen
            else "nothing in the project clears the gradients between two of these steps",
            label="steps with the sum of all earlier gradients",
            help="call `zero_grad()` once for each step",
            trace=event.trace,
            fix=lambda: _fix(event),
        )


def _fix(event: GradientsNeverCleared) -> Patch | None:
    if event.optimizer is None or not is_repeatable(event.optimizer.node):
        return None
    return Patch(
        "unsafe",
        "Clear the gradients after the step",
        insert_line(event.scene.site, f"{event.optimizer.text}.zero_grad()"),
    )
