from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.invalid_devices import DeviceRefused
from torchlint.fixes.patch import Patch, replace, suffix_fix
from torchlint.flow.values.base import Const, Supply
from torchlint.rules.rule import Context, Report, rule


@rule("TL107", "invalid-device", "A value that names no device is used as one", on=DeviceRefused)
def check(event: DeviceRefused, context: Context) -> Iterator[Report]:
    scene, given = event.scene, event.given
    if scene.error_is_expected or not scene.needs_no_coincidence(event.guard) or not scene.is_inevitable(event.guard):
        return
    if event.is_a_rank_left_to_the_launcher:
        return
    if isinstance(given, Const):
        message, advice = (
            f"{given.value!r} names no device",
            'use "cpu", "cuda" or "cuda:0", or a GPU\'s index as a number',
        )
    elif given == "text":
        message, advice = "a GPU's index is given as a string", "convert it with `int()`"
    else:
        message, advice = "`autocast` takes the type of a device, and not the device", "pass `device.type`"
    is_a_default = isinstance(given, Const) and given.supply is not Supply.LITERAL
    if not (
        isinstance(given, Const) and given.supply is Supply.PARAMETER and not scene.is_reached_whenever(event.guard)
    ):
        trace = tuple(note for note in event.trace if note.site != event.written)
        yield Report(
            "warning" if is_a_default else "error", message, "torch refuses it", advice, trace, lambda: _fix(event)
        )


def _fix(event: DeviceRefused) -> Patch | None:
    written = event.written
    if written is None or isinstance(event.given, Const) or event.scene.is_possible(-event.guard):
        return None
    if event.given == "autocast":
        return suffix_fix(written, ".type")
    return Patch("unsafe", "Convert it with `int()`", [replace(written, f"int({written.text})")])
