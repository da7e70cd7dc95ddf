from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.periodic_steps import ClearedWhileAccumulating
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL416",
    "zero-grad-inside-accumulation",
    "Gradients are cleared for every batch, and used once for several",
    on=ClearedWhileAccumulating,
    supersedes=("accumulation-not-scaled",),
)
def check(event: ClearedWhileAccumulating, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error" if event.is_all_seen else "warning",
            "the gradients are cleared while they are being accumulated",
            label="so all batches but the last are silently lost",
            help="call `zero_grad()` only right after the step",
            trace=event.trace,
        )
