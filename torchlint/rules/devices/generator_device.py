from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.refused_devices import GeneratorElsewhere
from torchlint.library.facts.devices import CPU
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, severity_at


@rule(
    "TL114",
    "generator-device",
    "A generator is for another device than the numbers that it draws",
    on=GeneratorElsewhere,
)
def check(event: GeneratorElsewhere, context: Context) -> Iterator[Report]:
    if event.scene.error_is_expected or not event.scene.is_inevitable(event.on_the_cpu, given=event.elsewhere):
        return
    own, numbers = event.generator.place, event.numbers.place
    yield Report(
        severity_at(numbers if own == CPU else own),
        f"the generator {is_on(own)}, but the {'shuffled order' if event.shuffles else 'tensor'} {is_on(numbers)}",
        label="raises RuntimeError",
        help="give the loader a `generator=` for the default device"
        if event.shuffles
        else "make both on one device: `torch.Generator(device=...)`",
        trace=event.generator.trace + event.numbers.trace,
    )
