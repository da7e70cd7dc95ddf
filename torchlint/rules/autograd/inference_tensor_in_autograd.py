from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.autograd.backward import InferenceTensorSaved
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL507",
    "inference-tensor-in-autograd",
    "A tensor from `inference_mode` goes into a layer that trains",
    on=InferenceTensorSaved,
)
def check(event: InferenceTensorSaved, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"{quoted(event.written, 'the input')} is from inference mode, so a layer can't save it for `backward`",
            label="raises RuntimeError",
            help="make it under `torch.no_grad()`, or pass a `.clone()`",
            trace=event.gradient.trace,
            fix=partial(suffix_fix, event.written, ".clone()"),
        )
