"""Devices and dtypes as values, and the functions that make or ask about them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Obj, Supply, Value, certainty, is_none
from torchlint.flow.values.facts import MINIMUM, TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library.events import NoneUsedAsDevice
from torchlint.library.gpu_use import AVAILABILITY, follows_a_tensor, hard_coded, note_offer
from torchlint.library.places import ACCELERATORS, Place, Placement
from torchlint.library.ranks import RANK_READ_AS_TEXT, used_as_gpu_index
from torchlint.library.roles import IS_DEVICE, IS_DEVICE_OF_UNKNOWN
from torchlint.library.world import MODELS, State, models, world
from torchlint.source import tree

_DEVICE = re.compile(rf"(cpu|meta|{'|'.join(ACCELERATORS)})(?::(\d{{1,4}}))?")

# Other words are left alone: they may name a backend, or a unit that another library's `.to()` takes.
_MISTAKEN_DEVICE = re.compile(r"(?i)\s*(gpu|cuda|cpu|mps)[\s:,\d-]*|\d+(,\s*\d+)*")
_DTYPE_NAMES = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool".split()
_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}
DTYPES = {name: name for name in _DTYPE_NAMES} | _DTYPE_ALIASES

_FINE_ON_ANY_DEVICE = {"manual_seed", "manual_seed_all", "empty_cache", "cpu"}


@dataclass(frozen=True)
class DeviceRefused(Event):
    """`given` is a constant that names no device, "text" for a rank that is a string, or "autocast" for a device."""

    guard: Guard
    given: Const | Literal["text", "autocast"]
    written: Site | None
    trace: Trace = ()

    @property
    def is_a_rank_left_to_the_launcher(self) -> bool:
        """A local rank defaults to -1 in a run with one process, and code that moves to it isn't for that run."""
        is_a_default = isinstance(self.given, Const) and self.given.supply is not Supply.LITERAL
        return is_a_default and self.written is not None and self.written.text.endswith("local_rank")


@dataclass(frozen=True)
class DeviceCompared(Event):
    """A device is compared with `text` or, where that is None, with a GPU that has no index."""

    device: Site
    other: Site
    text: str | None

    @property
    def is_harmless(self) -> bool:
        """It guards a move to the very device that it asks for, or calls that are as good made as not."""
        source, node = self.scene.site
        match source.statement(node), node:
            case tree.If(_, [move], []), tree.Compare([_, wanted], ["!="]) if (
                f".to({source.text(wanted)})" in source.text(move)
            ):
                return True
            case tree.If(_, body, []), _:
                return all(source.mentions(each) & _FINE_ON_ANY_DEVICE for each in body)
        return False

    @property
    def stands_alone(self) -> bool:
        """No other test in the statement looks at the same value in another way."""
        statement = self.scene.site.source.statement(self.scene.site.node)
        condition = getattr(statement, "test", statement)
        uses = [node for node in condition.walk() if self.device.source.text(node) == self.device.text]
        tests = [self.device.source.parents[node] for node in uses if isinstance(node, tree.Name | tree.Attribute)]
        return (
            all(
                isinstance(test, tree.Compare) and any(isinstance(side, tree.Constant) for side in test.operands)
                for test in tests
            )
            or len(tests) == 1
        )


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
    is_of_a_tensor: bool = False  # so a GPU has its index
    provisional: Note | None = None  # why it is still the CPU, though the module will be moved

    def identity(self) -> Hashable:
        return self.place, self.lacks_index, self.is_of_a_tensor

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

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if operator in ("==", "!=") and not (isinstance(other, Const) and other.value is None):
            self._compared(m, other, site, reflected)
        return None

    def _compared(self, m: Machine, other: Value, site: Site, reflected: bool) -> None:
        assert isinstance(site.node, tree.Compare)
        own, written = (site.at(each) for each in site.node.operands[:: -1 if reflected else 1])
        is_text = isinstance(other, Const) and isinstance(written.node, tree.Constant) and isinstance(other.value, str)
        is_text = is_text and _named_device(Const(m.constant(other))) is not UNKNOWN  # and not "auto"
        is_indexed = isinstance(other, Device) and other.lacks_index and self.is_of_a_tensor
        if is_text or is_indexed:
            m.emit(DeviceCompared(m.scene(site), own, written, str(m.constant(other)) if is_text else None))

    def is_instance(self, m: Machine, name: str) -> Guard:
        return certainty(name == "torch.device")

    def as_text(self) -> Value:
        return _DeviceName(self)

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        note = Note(site, f"what is made in this block is on {self.place}")
        return world(m).setting(m, State.DEFAULT_DEVICE, Placement(self.place, (note,), chosen=True))


class _DeviceName(Symbol):
    __slots__ = ("device",)

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device

    def identity(self) -> Hashable:
        return _DeviceName, self.device.identity()


def as_device(m: Machine, value: Value, api: str, call: Call, is_certain: bool = True) -> Value:
    """A `Device` for each alternative that names one, NONE where there is no device, else UNKNOWN."""

    def convert(option: Value) -> Value:
        if isinstance(option, Device):
            return option
        if isinstance(option, _DeviceName):
            return option.device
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
            IS_DEVICE.learn(option)
        return Device(Place("cuda") if TYPE.of(option) == "builtins.int" else Place("symbolic", None, option))

    for guard, option in m.alternatives(value):
        if isinstance(option, Const) and option.inserted_none and re.fullmatch(r"(\w+:)?None", str(option.value)):
            m.emit(NoneUsedAsDevice(m.scene(call.site), guard, *option.inserted_none, api, str(option.value)))
        elif api != "device_map":
            _check_name(m, guard, option, api, call)
    return m.replace(m.narrow(value), convert)


def _check_name(m: Machine, guard: Guard, name: Value, api: str, call: Call) -> None:
    written = call.site_of(None, "device") or call.site_of(1 if api == "torch.load" else 0, "map_location")
    used_as_gpu_index(m, guard, name, call.site)
    if read := RANK_READ_AS_TEXT.of(name):
        m.emit(DeviceRefused(m.scene(call.site), guard, "text", written, (read,)))
    if not isinstance(name, Const):
        return
    if isinstance(name.value, str):
        is_refused = bool(_MISTAKEN_DEVICE.fullmatch(name.value)) and _named_device(name) is UNKNOWN
    elif isinstance(name.value, bool):
        is_refused = api == "torch.device" or "device" in call.keywords
    else:
        is_refused = name.value == -1 and api in (".to", ".cuda", "torch.device")
    if is_refused:
        m.emit(DeviceRefused(m.scene(call.site), guard, name, written, name.trace))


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
    for guard, option in m.alternatives(call.argument(1, "index")):
        used_as_gpu_index(m, guard, option, call.site)
        read = RANK_READ_AS_TEXT.of(option)
        if isinstance(read, Note) or (isinstance(option, Const) and isinstance(option.value, str)):
            trace = (read,) if isinstance(read, Note) else ()
            m.emit(DeviceRefused(m.scene(call.site), guard, "text", call.site_of(1, "index"), trace))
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
    TYPE.learn(index, "builtins.int")
    MINIMUM.learn(index, 0)
    index.excluded = (None,)
    return index


@models("torch.cuda.device_count")
def _device_count(m: Machine, call: Call) -> Value:
    several = m.external_symbol("torch.cuda.device_count()")
    TYPE.learn(several, "builtins.int")
    MINIMUM.learn(several, 2)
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
    m.overwrite(world(m), State.DEFAULT_DTYPE, UNKNOWN)
    return NONE


def placed(m: Machine, device: Value, site: Site, message: str, otherwise: Value, call: Call | None = None) -> Value:
    """The placement that a device argument gives. `message` has a `{}` for the device."""
    is_literal = call is not None and isinstance(device, Device) and _names_cuda(call, device)
    literal = hard_coded(m, site) if is_literal else None
    if is_literal and follows_a_tensor(site) and m.scene(site).is_possible(-world(m).has(m, "cuda")):
        return UNKNOWN  # it goes where that tensor is, which isn't known

    def place(option: Value) -> Value:
        if not isinstance(option, Device):
            return otherwise if option is NONE else UNKNOWN
        if option.provisional:
            return Placement(option.place, (option.provisional,))
        return Placement(option.place, (Note(site, message.format(option.place)),), True, literal)

    placement = m.replace(device, place)
    if call and device is not NONE:
        note_offer(m, placement, site)
    return placement


def _names_cuda(call: Call, device: Device) -> bool:
    """Whether the call itself spells out a GPU, as `.cuda()` and `device="cuda:0"` do."""
    node = call.site.node
    if device.place.kind != "cuda" or not isinstance(node, tree.Call) or not call.is_written:
        return False
    if isinstance(node.func, tree.Attribute) and node.func.name == "cuda":
        return all(each.keyword == "non_blocking" or isinstance(each.value, tree.Constant) for each in node.arguments)
    for argument in node.arguments:
        match argument.value:
            case tree.Constant(str(text)) | tree.Call(
                tree.Attribute(_, "device"), [tree.Argument(tree.Constant(str(text)))]
            ):
                if text.startswith("cuda"):
                    return True
    return False


def device_of(m: Machine, placement: Value, owner: Obj | None = None) -> Value:
    """What `.device` gives."""

    def device(option: Value) -> Value:
        if isinstance(option, Placement) and option.place.kind not in ("dispatched", "unseen"):
            return Device(option.place, is_of_a_tensor=option.place.kind == "cuda")
        unknown = m.external_symbol(f"<device of {owner.serial}>") if owner else Symbol()
        IS_DEVICE.learn(unknown)
        IS_DEVICE_OF_UNKNOWN.learn(unknown)
        unknown.excluded = (None,)
        return unknown

    return m.replace(placement, device)


for _name, _hardware in AVAILABILITY.items():
    MODELS[_name] = lambda m, call, hardware=_hardware: m.boolean(world(m).has(m, hardware))  # type: ignore[misc]
