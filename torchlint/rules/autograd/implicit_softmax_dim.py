from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.activations import SoftmaxOverTheBatch
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL516",
    "implicit-softmax-dim",
    "Softmax with no `dim` gets three dimensions, and picks the first",
    on=SoftmaxOverTheBatch,
)
def check(event: SoftmaxOverTheBatch, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable():
        yield Report(
            "warning",
            "with no `dim`, softmax of a 3-D tensor runs over dimension 0",
            label="normalizes across the batch",
            help="name the dimension",
        )
