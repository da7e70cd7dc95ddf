from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.comparisons import DeviceCompared
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL109",
    "device-compared-with-string",
    "A `torch.device` is compared with something that it never equals",
    on=DeviceCompared,
    is_default=False,
)
def check(event: DeviceCompared, context: Context) -> Iterator[Report]:
    scene = event.scene
    if not scene.is_possible() or not event.stands_alone or event.is_harmless:
        return
    # Where the value is a string on other paths, the comparison is there for those.
    everywhere = context.analysis.events_at(scene.site.node, DeviceCompared)
    if scene.logic.implies(scene.conditions[0], scene.logic.any_of(*(each.scene.path for each in everywhere))):
        other = "a string" if event.text else "one with no index, since a tensor's GPU always has one"
        yield Report(
            "warning",
            f"{quoted(event.device, 'this')} is a `torch.device`, which never equals {other}",
            label="has the same result on every device",
            help="compare its `.type`",
            fix=partial(suffix_fix, event.device if event.text and event.text.isalpha() else None, ".type"),
        )
