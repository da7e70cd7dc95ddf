"""Values that name no device, and are used as one."""

from __future__ import annotations

import re
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Supply
from torchlint.library.core.registry import Registry
from torchlint.library.distributed.ranks import RANK_READ_AS_TEXT
from torchlint.library.events import GPU_INDEX, Called, DeviceNamed
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.devices import Device, named_device

# Other words are left alone: they may name a backend, or a unit that another library's `.to()` takes.
_MISTAKEN_DEVICE = re.compile(r"(?i)\s*(gpu|cuda|cpu|mps)[\s:,\d-]*|\d+(,\s*\d+)*")


class NoneUsedAsDevice(Event):
    guard: Guard
    none: Const
    expression: Site | None  # the one that is None
    api: str
    text: str | None  # the device string that None was put into


class DeviceRefused(Event):
    """`given` is a constant that names no device, "text" for a rank that is a string, or "autocast" for a device."""

    guard: Guard
    given: Const | Literal["text", "autocast"]
    written: Site | None
    trace: Trace = ()

    @property
    def is_a_rank_left_to_the_launcher(self) -> bool:
        """A local rank defaults to -1 in a run with one process, and code that moves to it isn't for that run."""
        given = self.given
        return isinstance(given, Const) and given.value == -1 and given.supply in (Supply.LAUNCHER, Supply.OUTSIDE)


def _argument(event: DeviceNamed) -> Site | None:
    call = event.call
    return call.site_named("device") or call.site_of(1 if event.name == "torch.load" else 0, "map_location")


def _named(m: Machine, event: DeviceNamed) -> None:
    api, call = event.name, event.call
    for guard, option in m.alternatives(event.value) if api != GPU_INDEX else ():
        if isinstance(option, Const) and option.inserted_none and re.fullmatch(r"(\w+:)?None", str(option.value)):
            m.emit(NoneUsedAsDevice(m.scene(call.site), guard, *option.inserted_none, api, str(option.value)))
        elif api == "device_map":
            continue
        elif read := RANK_READ_AS_TEXT.of(option):
            m.emit(DeviceRefused(m.scene(call.site), guard, "text", _argument(event), (read,)))
        elif isinstance(option, Const) and _is_refused(option, api, call):
            m.emit(DeviceRefused(m.scene(call.site), guard, option, _argument(event), option.trace))


def _is_refused(name: Const, api: str, call: Call) -> bool:
    if isinstance(name.value, str):
        return bool(_MISTAKEN_DEVICE.fullmatch(name.value)) and named_device(name) is UNKNOWN
    if isinstance(name.value, bool):
        return api == "torch.device" or "device" in call.keywords
    return name.value == -1 and api in (".to", ".cuda", "torch.device")


def _required(m: Machine, event: Called) -> None:
    call = event.call
    parameter = "type" if "type" in call.keywords else "device"
    for guard, given in cases(m, call.argument(0, parameter), Const):
        if given.value is None:
            m.emit(NoneUsedAsDevice(m.scene(call.site), guard, given, call.site_of(0, parameter), event.name, None))
    for guard, index in m.alternatives(call.argument(1, "index")):
        read = RANK_READ_AS_TEXT.of(index)
        if read or (isinstance(index, Const) and isinstance(index.value, str)):
            m.emit(DeviceRefused(m.scene(call.site), guard, "text", call.site_of(1, "index"), (read,) if read else ()))


def _autocast(m: Machine, event: Called) -> None:
    for guard, _ in cases(m, event.call.named("device_type"), Device):
        m.emit(DeviceRefused(m.scene(event.call.site), guard, "autocast", event.call.site_named("device_type")))


def register(registry: Registry) -> None:
    registry.on(DeviceNamed, _named)
    registry.on(Called, _required, "torch.device", "torch.cuda.set_device")
    registry.on(Called, _autocast, "torch.autocast", "torch.amp.autocast")
