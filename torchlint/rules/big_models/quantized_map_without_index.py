from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.big_models.training import TrainingPrepared
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Site
from torchlint.library.core.versions import CRASHES_WITHOUT_INDEX, Share
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL203", "quantized-map-without-index", 'A quantized model with `device_map="cuda"` is trained', on=TrainingPrepared
)
def check(event: TrainingPrepared, context: Context) -> Iterator[Report]:
    share = min(context.versions.share(releases) for releases in CRASHES_WITHOUT_INDEX)
    if share is Share.NONE:
        return
    releases = " and ".join(map(str, CRASHES_WITHOUT_INDEX))
    for mapped in event.mapped:
        for guard, quantization in event.quantized:
            if (
                mapped.dispatch.lacks_index
                and quantization.bits
                and event.scene.needs_no_coincidence(mapped.guard, guard)
            ):
                yield Report(
                    "error" if share is Share.ALL else "warning",
                    f"a quantized model that is mapped to a GPU with no index can't be trained with {releases}",
                    label="accelerate calls `torch.device(None)`, which raises TypeError",
                    help='use `device_map={"": torch.cuda.current_device()}`',
                    trace=quantization.trace + mapped.dispatch.trace,
                    fix=partial(_fix, mapped.dispatch.written),
                )


def _fix(device_map: Site | None) -> Patch | None:
    if device_map is None or (torch := module_name(device_map, "torch")) is None:
        return None
    indexed = replace(device_map, f'{{"": {torch.name}.cuda.current_device()}}')
    return Patch("unsafe", "Map the model to the current GPU", [*torch.splices, indexed])
