from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.autograd.losses import ColumnMetVector
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL515", "loss-broadcasts", "A loss compares a column of predictions with a vector of targets", on=ColumnMetVector
)
def check(event: ColumnMetVector, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable() and not event.scene.error_is_expected:
        yield Report(
            "error",
            f"{quoted(event.prediction, 'the prediction')} is (N, 1), but {quoted(event.target, 'the target')} is (N,)",
            label="raises ValueError" if event.raises else "compares every prediction with every target",
            help="drop the prediction's last dimension",
            fix=partial(suffix_fix, event.prediction, ".squeeze(-1)"),
        )
