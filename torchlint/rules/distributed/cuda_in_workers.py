from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.workers import GpuDataLoaded
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, severity_at


@rule(
    "TL711", "cuda-in-workers", "A dataset gives GPU tensors to a loader with workers or `pin_memory`", on=GpuDataLoaded
)
def check(event: GpuDataLoaded, context: Context) -> Iterator[Report]:
    scene, place = event.scene, event.placement.place
    is_evident = place.is_device and place.kind != "caller" and not place.is_device_of_unknown
    if is_evident and not scene.error_is_expected and scene.is_inevitable(event.guard, event.option_guard):
        yield Report(
            severity_at(place),
            f"a sample {is_on(place)}, "
            + ("and only CPU tensors can be pinned" if event.is_pinned else "which a forked worker can't use"),
            label="raises RuntimeError at the first batch",
            help="keep the dataset on the CPU, and move each batch in the loop",
            trace=event.placement.trace,
        )
