from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.scalers import ScalerMisused
from torchlint.fixes.patch import Patch, insert_line, is_repeatable
from torchlint.rules.rule import Context, Report, rule

_WORDING = {
    "plain step": ("the optimizer steps with scaled gradients", "they are thousands of times too large"),
    "no update": ("the scaler steps again with no `update()`", "raises RuntimeError on the second step"),
    "not scaled": ("the scaler steps, but it never scaled the loss", "raises AssertionError"),
}


@rule("TL410", "scaler-misuse", "One of a gradient scaler's three calls is missing", on=ScalerMisused)
def check(event: ScalerMisused, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.enabled):
        yield Report(
            "error",
            *_WORDING[event.how],
            help="call `scaler.scale(loss).backward()`, `scaler.step(optimizer)` and `scaler.update()`, in that order",
            trace=event.trace,
            fix=lambda: _fix(event),
        )


def _fix(event: ScalerMisused) -> Patch | None:
    site, scaler = event.scene.site, event.scene.site.receiver
    if event.how != "no update" or not event.is_the_only_step or scaler is None or not is_repeatable(scaler.node):
        return None
    return Patch("unsafe", "Update the scaler", insert_line(site, f"{scaler.text}.update()"))
