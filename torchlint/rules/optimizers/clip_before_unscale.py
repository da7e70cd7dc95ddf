from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.scalers import ScaledGradientsClipped
from torchlint.fixes.patch import Patch, insert_line, is_repeatable
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL409",
    "clip-before-unscale",
    "Gradients are clipped while a scaler has them multiplied",
    on=ScaledGradientsClipped,
)
def check(event: ScaledGradientsClipped, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.enabled):
        yield Report(
            "error",
            "the gradients are clipped while they are still scaled",
            label="the limit is thousands of times tighter than it says",
            help="call `scaler.unscale_(optimizer)` first",
            trace=event.trace,
            fix=lambda: _fix(event.scene.site, event.step),
        )


def _fix(clip: Site, step: Site | None) -> Patch | None:
    if (
        step is None
        or step.source is not clip.source
        or clip.source.scope(step.node) is not clip.source.scope(clip.node)
    ):
        return None
    match step.node:
        case tree.Call(tree.Attribute(scaler), [tree.Argument(optimizer)]) if is_repeatable(scaler) and is_repeatable(
            optimizer
        ):
            line = f"{step.at(scaler).text}.unscale_({step.at(optimizer).text})"
            return Patch("unsafe", "Unscale the gradients first", insert_line(clip, line, is_before=True))
    return None
