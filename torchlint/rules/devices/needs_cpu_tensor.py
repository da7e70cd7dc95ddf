from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.cpu_arguments import CpuTensorNeeded
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at


@rule("TL111", "needs-cpu-tensor", "The lengths of packed sequences are on the GPU", on=CpuTensorNeeded)
def check(event: CpuTensorNeeded, context: Context) -> Iterator[Report]:
    scene, place = event.scene, event.placement.place
    if not scene.error_is_expected and place.is_device and place.is_with_the_model and scene.is_inevitable(event.guard):
        yield Report(
            severity_at(place),
            f"{quoted(event.written, 'the tensor of lengths')} {is_on(place)}, but packing needs it on the CPU",
            label="raises RuntimeError",
            help="pass the lengths with `.cpu()`",
            trace=event.placement.trace,
            fix=partial(suffix_fix, event.written, ".cpu()"),
        )
