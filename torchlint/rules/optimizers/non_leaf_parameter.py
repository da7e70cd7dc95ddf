from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.parameters import NonLeafOptimized
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL404", "non-leaf-parameter", "An optimizer is given a tensor that is computed from another", on=NonLeafOptimized
)
def check(event: NonLeafOptimized, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            "the optimizer is given a copy that is computed from a leaf, and only a leaf can be optimized",
            label="raises ValueError",
            help="make the tensor with `device=`, and call `.requires_grad_()` last",
            trace=event.gradient.trace,
        )
