from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.pipelines import PipelinePlacedTwice
from torchlint.fixes.patch import Patch, remove_keyword
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL207",
    "pipeline-device-with-map",
    "`pipeline` gets a `device` for a model that a map has placed",
    on=PipelinePlacedTwice,
)
def check(event: PipelinePlacedTwice, context: Context) -> Iterator[Report]:
    for mapped in event.mapped if not event.scene.error_is_expected else ():
        if mapped.dispatch.may_spread and event.scene.needs_no_coincidence(mapped.guard, event.device_guard):
            yield Report(
                "error",
                f"`pipeline` is given a `device`, but its model is placed by {mapped.dispatch.description}",
                label="raises ValueError once the model is split, and in transformers 4 always",
                help="drop `device=`",
                trace=mapped.dispatch.trace + mapped.link,
                fix=lambda: _fix(event),
            )


def _fix(event: PipelinePlacedTwice) -> Patch | None:
    scene = event.scene
    is_always_mapped = not scene.is_possible(-scene.logic.any_of(*(each.guard for each in event.mapped)))
    return Patch("unsafe", "Drop `device=`", remove_keyword(scene.site, "device")) if is_always_mapped else None
