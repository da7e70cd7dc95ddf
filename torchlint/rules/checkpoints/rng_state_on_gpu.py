from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.fixes.patch import suffix_fix
from torchlint.library.functions import RngStateRestored
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at


@rule(
    "TL305",
    "rng-state-on-gpu",
    "A generator's state is mapped to the GPU with the rest of a checkpoint",
    on=RngStateRestored,
)
def check(event: RngStateRestored, context: Context) -> Iterator[Report]:
    scene, place = event.scene, event.placement.place
    if not scene.handlers and place.is_device and place.kind != "caller" and scene.surely(event.guard):
        yield Report(
            severity_at(place),
            f"{quoted(event.written, 'the state')} {is_on(place)}, but `set_rng_state` needs it on the CPU",
            label="raises TypeError",
            help="add `.cpu()`, or load the checkpoint onto the CPU",
            trace=event.placement.trace,
            fix=partial(suffix_fix, event.written, ".cpu()", "safe"),
        )
