from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.conversions import subject
from torchlint.rules.rule import Context, Report, rule


@rule("TL205", "meta-model-moved", "A model on the meta device is moved", on=ModelConverted)
def check(event: ModelConverted, context: Context) -> Iterator[Report]:
    scene = event.scene
    for target_guard, place in event.conversion.targets if not scene.error_is_expected else ():
        for guard, placement in event.empty:
            if place.kind != "meta" and place.is_device and scene.is_inevitable(guard, given=target_guard):
                yield Report(
                    "error",
                    f"{subject(scene.site)} is on the meta device and has no data to move",
                    label="raises NotImplementedError",
                    help="load weights with `assign=True` first, or use `to_empty(device=...)` and then fill them in",
                    trace=placement.trace,
                )
