from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.host_reads import ArrayGivenAsTensor
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL113", "array-as-tensor", "A NumPy array is given where torch needs a tensor", on=ArrayGivenAsTensor)
def check(event: ArrayGivenAsTensor, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"{quoted(event.written, 'the argument')} is a NumPy array, but `{event.api}` needs a tensor",
            label="raises",
            help="convert it with `torch.as_tensor(array, device=...)`",
            trace=(
                Note(event.made, "this gives a NumPy array"),
                *([Note(event.needed, "and it gets here")] if event.needed != event.scene.site else []),
            ),
        )
