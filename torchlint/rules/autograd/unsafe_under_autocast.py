from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.losses import UnsafeUnderAutocast
from torchlint.rules.rule import Context, Report, rule


@rule("TL514", "unsafe-under-autocast", "`BCELoss` runs under CUDA autocast", on=UnsafeUnderAutocast)
def check(event: UnsafeUnderAutocast, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.needs_no_coincidence(event.guard):
        yield Report(
            "error",
            "binary cross-entropy on probabilities is refused under CUDA autocast",
            label="raises RuntimeError, even for float32 inputs",
            help="give raw scores to `BCEWithLogitsLoss`, or compute the loss outside the block",
            trace=(event.autocast,),
        )
