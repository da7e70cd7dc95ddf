from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.fixes.host_reads import prepare_for_numpy
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at


@rule(
    "TL106", "gpu-tensor-to-host", "A GPU tensor is given to NumPy, or to a library that is built on it", on=ReadOnHost
)
def check(event: ReadOnHost, context: Context) -> Iterator[Report]:
    for guard, placement in event.away if not event.scene.error_is_expected else ():
        place = placement.place
        if event.is_evident(guard, placement, context.project):
            yield Report(
                severity_at(place),
                f"{quoted(event.written, 'a tensor')} {is_on(place)}, where `{event.api}` can't read it",
                label="raises TypeError",
                help="bring it to the CPU with `.cpu()` first",
                trace=placement.trace,
                fix=partial(prepare_for_numpy, event, context.program, ".cpu()", TypeError),
            )
