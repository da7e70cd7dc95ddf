from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.dtypes import HalfOverflowed
from torchlint.rules.rule import Context, Report, rule


@rule("TL604", "half-overflow", "A float16 tensor is filled with a number that it can't hold", on=HalfOverflowed)
def check(event: HalfOverflowed, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"{event.number:g} doesn't fit in float16, which ends at 65,504",
            label="raises RuntimeError",
            help="use `torch.finfo(tensor.dtype).min`",
            trace=event.dtype.trace,
        )
