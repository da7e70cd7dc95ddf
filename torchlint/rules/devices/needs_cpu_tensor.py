from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.cpu_arguments import CpuTensorNeeded
from torchlint.fixes.patch import suffix_fix
from torchlint.flow.events import Note
from torchlint.project.batches import move_of_every_entry
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at


@rule("TL111", "needs-cpu-tensor", "The lengths of packed sequences are on the GPU", on=CpuTensorNeeded)
def check(event: CpuTensorNeeded, context: Context) -> Iterator[Report]:
    scene, place = event.scene, event.placement.place
    if scene.error_is_expected or not place.is_device or not scene.is_inevitable(event.guard):
        return
    is_open = event.is_in_the_batch and not place.is_with_the_model
    move = context.project.fact(move_of_every_entry) if is_open else None
    is_moved = move and not (event.may_be_a_list and move.tests)  # a loop that picks the tensors leaves a list alone
    if place.is_with_the_model or is_moved:
        yield Report(
            severity_at(place),
            f"{quoted(event.written, 'the tensor of lengths')} {is_on(place)}, but packing needs it on the CPU",
            label="raises RuntimeError",
            help="pass the lengths with `.cpu()`",
            trace=(Note(move, "this moves every entry of a batch"),) if move else event.placement.trace,
            fix=partial(suffix_fix, event.written, ".cpu()"),
        )
