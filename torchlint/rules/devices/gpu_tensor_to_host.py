from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.fixes.host_reads import prepare_for_numpy
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at
from torchlint.source.references import Code


@rule(
    "TL106", "gpu-tensor-to-host", "A GPU tensor is given to NumPy, or to a library that is built on it", on=ReadOnHost
)
def check(event: ReadOnHost, context: Context) -> Iterator[Report]:
    scene = event.scene
    for guard, placement in event.away if not scene.error_is_expected else ():
        place = placement.place
        is_evident = place.is_device and place.is_with_the_model and not place.is_device_of_unknown
        # A branch may be just the one for CPU data.
        is_doubtful = place.is_assumed and (event.may_be_on_the_cpu or not scene.is_reached_whenever(guard))
        is_doubtful |= place.kind == "caller" and not chooses_devices(
            Code.of(scene.site.source, context.analysis.resolver)
        )
        if is_evident and scene.is_inevitable(guard) and not is_doubtful:
            yield Report(
                severity_at(place),
                f"{quoted(event.written, 'a tensor')} {is_on(place)}, where `{event.api}` can't read it",
                label="raises TypeError",
                help="bring it to the CPU with `.cpu()` first",
                trace=placement.trace,
                fix=partial(prepare_for_numpy, event, context.program, ".cpu()", TypeError),
            )
