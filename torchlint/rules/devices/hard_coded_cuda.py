from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.hard_coded_cuda import CudaHardCoded
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL103", "hard-coded-cuda", "CUDA is named in code that follows another device", on=CudaHardCoded)
def check(event: CudaHardCoded, context: Context) -> Iterator[Report]:
    scene = event.scene
    if scene.error_is_expected or not scene.is_possible() or event.is_deliberate(context.analysis, context.project):
        return
    if event.other is None:
        yield Report(
            "warning" if event.setting else "error",
            "this always goes to CUDA, in a program that falls back on the CPU",
            label="fails on a machine with no GPU",
            help="use the device that the program has chosen",
            trace=event.trace,
        )
    else:
        yield Report(
            "warning",
            f"this always goes to CUDA, and then meets {quoted(event.other_site, 'a tensor')}, which needn't be there",
            label="fails if that is on the CPU, or on another GPU",
            help="take the device from the other tensor",
            trace=event.trace,
        )
