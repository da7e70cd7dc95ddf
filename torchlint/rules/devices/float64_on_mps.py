from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.mps import DoubleSentToMps
from torchlint.rules.rule import Context, Report, rule


@rule("TL110", "float64-on-mps", "A float64 tensor is sent to Apple's MPS", on=DoubleSentToMps)
def check(event: DoubleSentToMps, context: Context) -> Iterator[Report]:
    is_a_probe = bool(event.scene.handlers)  # asking a device which dtypes it has is done by trying them
    if (
        not is_a_probe
        and not event.is_distributed(context.analysis)
        and event.scene.is_inevitable(event.guard, given=event.mps_guard)
    ):
        yield Report(
            "error",
            "a float64 tensor is sent to MPS, which has no float64",
            label="raises TypeError on a Mac",
            help="cast it with `.float()` before the move",
            trace=event.dtype.trace,
        )
