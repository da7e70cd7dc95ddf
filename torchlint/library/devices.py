"""Devices and dtypes as values, and the functions that make or ask about them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.text import Prefixed
from torchlint.flow.values import ABSENT, NONE, UNKNOWN, Const, Definite, Obj, Value, certainty, is_none
from torchlint.library.events import NoneUsedAsDevice
from torchlint.library.places import ACCELERATORS, Place, Placement
from torchlint.library.world import MODELS, State, models, world

_DEVICE = re.compile(rf"(cpu|meta|{'|'.join(ACCELERATORS)})(?::(\d{{1,4}}))?")

_DTYPE_NAMES = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool".split()
_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}
DTYPES = {name: name for name in _DTYPE_NAMES} | _DTYPE_ALIASES


@dataclass(slots=True, eq=False)
class DType(Definite):
    name: str = "?"

    def identity(self) -> Hashable:
        return DType, self.name

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, DType) and "?" not in (self.name, other.name):
            return certainty(self.name == other.name)
        return NEVER if isinstance(other, Const) else None


@dataclass(slots=True, eq=False)
class Device(Definite):
    place: Place
    lacks_index: bool = False  # it is `torch.device("cuda")`, and not a GPU whose index is unknown

    def identity(self) -> Hashable:
        return self.place, self.lacks_index

    def attribute(self, m: Machine, name: str) -> Value:
        if self.place.symbol:
            return self.place.symbol.cell(name)
        return Const(self.place.kind) if name == "type" else UNKNOWN

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, Device) and (self.place.symbol is None) != (other.place.symbol is None):
            symbolic, concrete = (self, other) if self.place.symbol else (other, self)
            if concrete.place.kind == "cpu":
                return symbolic.attribute(m, "type").compare(m, "==", Const("cpu"))
        elif isinstance(other, Device) and (self.place.kind != other.place.kind or self.place == other.place):
            return certainty(self.place == other.place)
        # A device never equals a string, but code that compares them is judged by what its author meant.
        return NEVER if is_none(other) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        return certainty(name == "torch.device")

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        note = Note(site, f"what is made in this block is on {self.place}")
        return world(m).setting(m, State.DEFAULT_DEVICE, Placement(self.place, (note,), chosen=True))


def as_device(m: Machine, value: Value, api: str, call: Call, is_certain: bool = True) -> Value:
    """A `Device` for each alternative that names one, NONE where there is no device, else UNKNOWN."""

    def convert(option: Value) -> Value:
        if isinstance(option, Device):
            return option
        if option is ABSENT or is_none(option):
            return NONE
        if isinstance(option, Const):
            return _named_device(option)
        if isinstance(option, Prefixed):
            kind = option.prefix.partition(":")[0]
            return Device(Place(kind)) if kind in ACCELERATORS else UNKNOWN
        if option is UNKNOWN:
            option = Symbol()
        if not isinstance(option, Symbol):
            return UNKNOWN
        if is_certain:
            option.hints["is device"] = True
        return Device(Place("cuda") if option.hints.get("type") == "builtins.int" else Place("symbolic", None, option))

    for guard, option in m.alternatives(value):
        if isinstance(option, Const) and option.inserted_none and re.fullmatch(r"(\w+:)?None", str(option.value)):
            m.emit(NoneUsedAsDevice(m.scene(call.site), guard, *option.inserted_none, api, str(option.value)))
    return m.replace(m.narrow(value), convert)


def _named_device(name: Const) -> Value:
    if type(name.value) is int:
        return Device(Place("cuda", name.value)) if name.value >= 0 else UNKNOWN
    if found := _DEVICE.fullmatch(str(name.value)):
        return Device(Place(found[1], int(found[2]) if found[2] and found[1] != "cpu" else None), found[0] == "cuda")
    return UNKNOWN


def _required_device(m: Machine, api: str, call: Call, name: str) -> Value:
    value = call.argument(0, name, default=UNKNOWN)
    for guard, option in m.alternatives(value):
        if isinstance(option, Const) and option.value is None:
            m.emit(NoneUsedAsDevice(m.scene(call.site), guard, option, call.site_of(0, name), api, None))
    return m.replace(as_device(m, value, api, call), lambda each: UNKNOWN if each is NONE else each)


@models("torch.device")
def _device(m: Machine, call: Call) -> Value:
    device = _required_device(m, "torch.device", call, "type" if "type" in call.keywords else "device")
    if call.argument(1, "index") is ABSENT:
        return device
    index = m.constant(call.argument(1, "index"))
    gpu = Device(Place("cuda", index if type(index) is int else None))
    return m.replace(device, lambda each: gpu if _is(each, "cuda") else each)


def _is(value: Value, kind: str) -> bool:
    return isinstance(value, Device) and value.place.kind == kind


@models("torch.cuda.set_device")
def _set_device(m: Machine, call: Call) -> Value:
    _required_device(m, "torch.cuda.set_device", call, "device")
    return NONE


@models("torch.cuda.current_device")
def _current_device(m: Machine, call: Call) -> Value:
    index = Symbol()
    index.hints.update({"type": "builtins.int", "at least": 0})
    index.excluded = (None,)
    return index


@models("torch.cuda.device_count")
def _device_count(m: Machine, call: Call) -> Value:
    several = m.external_symbol("torch.cuda.device_count()")
    several.hints.update({"type": "builtins.int", "at least": 2})
    several.excluded = (None,)
    return m.either(world(m).has(m, "cuda"), m.either(world(m).has(m, "several"), several, Const(1)), Const(0))


@models("torch.set_default_device")
def _set_default_device(m: Machine, call: Call) -> Value:
    device = as_device(m, call.argument(0, "device"), "torch.set_default_device", call)
    m.write(world(m), State.DEFAULT_DEVICE, placed(m, device, call.site, "makes {} the default device", ABSENT))
    return NONE


@models("torch.set_default_tensor_type")
def _set_default_tensor_type(m: Machine, call: Call) -> Value:
    m.write(world(m), State.DEFAULT_DEVICE, UNKNOWN)
    return NONE


def placed(m: Machine, device: Value, site: Site, message: str, otherwise: Value) -> Value:
    """The placement that a device argument gives. `message` has a `{}` for the device."""

    def place(option: Value) -> Value:
        if isinstance(option, Device):
            return Placement(option.place, (Note(site, message.format(option.place)),), chosen=True)
        return otherwise if option is NONE else UNKNOWN

    return m.replace(device, place)


def device_of(m: Machine, placement: Value, owner: Obj | None = None) -> Value:
    """What `.device` gives."""

    def device(option: Value) -> Value:
        if isinstance(option, Placement) and option.place.kind not in ("dispatched", "unseen"):
            return Device(option.place)
        unknown = m.external_symbol(f"<device of {owner.serial}>") if owner else Symbol()
        unknown.hints.update({"is device": True, "is borrowed": True})
        unknown.excluded = (None,)
        return unknown

    return m.replace(placement, device)


for _name, _hardware in {
    "torch.cuda.is_available": "cuda",
    "torch.backends.mps.is_available": "mps",
    "torch.mps.is_available": "mps",
    "torch.xpu.is_available": "xpu",
}.items():
    MODELS[_name] = lambda m, call, hardware=_hardware: m.boolean(world(m).has(m, hardware))  # type: ignore[misc]
