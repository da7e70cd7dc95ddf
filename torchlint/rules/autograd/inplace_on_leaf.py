from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.backward import LeafOverwritten
from torchlint.rules.rule import Context, Report, rule


@rule("TL504", "inplace-on-leaf", "A parameter is changed in place while autograd is on", on=LeafOverwritten)
def check(event: LeafOverwritten, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            "a leaf that requires a gradient is changed in place",
            label="raises RuntimeError",
            help="do it under `torch.no_grad()`",
            trace=event.gradient.trace,
        )
