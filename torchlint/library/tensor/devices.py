"""Devices as values, and the functions that make or ask about them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Scene, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Obj, Value, certainty, is_none
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import MINIMUM, TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Compared, DeviceNamed, Placed
from torchlint.library.facts.devices import ACCELERATORS, Place, Placement
from torchlint.library.facts.roles import IS_DEVICE, IS_DEVICE_OF_UNKNOWN
from torchlint.source import tree

_DEVICE = re.compile(rf"(cpu|meta|{'|'.join(ACCELERATORS)})(?::(\d{{1,4}}))?")


@dataclass(slots=True, eq=False)
class Device(Definite):
    place: Place
    lacks_index: bool = False  # it is `torch.device("cuda")`, and not a GPU whose index is unknown
    is_of_a_tensor: bool = False  # so a GPU has its index
    provisional: Note | None = None  # why it is the CPU, where nobody has chosen that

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
        if operator in ("==", "!="):
            publish(m, Compared(operator, self, other, site, reflected))
        return None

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
            return named_device(option)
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

    publish(m, DeviceNamed(api, value, call))
    return m.replace(m.narrow(value), convert)


def named_device(name: Const) -> Value:
    if type(name.value) is int:
        return Device(Place("cuda", name.value)) if name.value >= 0 else UNKNOWN
    if found := _DEVICE.fullmatch(str(name.value)):
        return Device(Place(found[1], int(found[2]) if found[2] and found[1] != "cpu" else None), found[0] == "cuda")
    return UNKNOWN


def _required_device(m: Machine, api: str, call: Call, name: str) -> Value:
    value = call.argument(0, name, default=UNKNOWN)
    return m.replace(as_device(m, value, api, call), lambda each: UNKNOWN if each is NONE else each)


def _device(m: Machine, call: Call) -> Value:
    device = _required_device(m, "torch.device", call, "type" if "type" in call.keywords else "device")
    if call.argument(1, "index") is ABSENT:
        return device
    index = m.constant(call.argument(1, "index"))
    gpu = Device(Place("cuda", index if type(index) is int else None))
    return m.replace(device, lambda each: gpu if _is(each, "cuda") else each)


def _is(value: Value, kind: str) -> bool:
    return isinstance(value, Device) and value.place.kind == kind


def _set_device(m: Machine, call: Call) -> Value:
    _required_device(m, "torch.cuda.set_device", call, "device")
    return NONE


def _current_device(m: Machine, call: Call) -> Value:
    index = Symbol()
    TYPE.learn(index, "builtins.int")
    MINIMUM.learn(index, 0)
    index.excluded = (None,)
    return index


def _device_count(m: Machine, call: Call) -> Value:
    several = m.external_symbol("torch.cuda.device_count()")
    TYPE.learn(several, "builtins.int")
    MINIMUM.learn(several, 2)
    several.excluded = (None,)
    return m.either(world(m).has(m, "cuda"), m.either(world(m).has(m, "several"), several, Const(1)), Const(0))


def _set_default_device(m: Machine, call: Call) -> Value:
    device = as_device(m, call.argument(0, "device"), "torch.set_default_device", call)
    m.write(world(m), State.DEFAULT_TENSOR_TYPE, UNKNOWN)
    m.write(world(m), State.DEFAULT_DEVICE, placed(m, device, call.site, "makes {} the default device", ABSENT))
    return NONE


def _set_default_tensor_type(m: Machine, call: Call) -> Value:
    def place(kind: Value) -> Value:
        name = kind.name if isinstance(kind, External) else str(m.constant(kind))
        note = Note(call.site, "makes the GPU the default device")
        return Placement(Place("cuda"), (note,), chosen=True) if name.startswith("torch.cuda.") else UNKNOWN

    m.write(world(m), State.DEFAULT_TENSOR_TYPE, m.replace(call.argument(0, "t"), place))
    m.write(world(m), State.DEFAULT_DEVICE, UNKNOWN)
    m.overwrite(world(m), State.DEFAULT_DTYPE, UNKNOWN)
    return NONE


def placed(
    m: Machine, device: Value, site: Site, message: str, otherwise: Value, naming_cuda: Scene | None = None
) -> Value:
    """The placement that a device argument gives. `message` has a `{}` for the device."""

    def place(option: Value) -> Value:
        if not isinstance(option, Device):
            return otherwise if option is NONE else UNKNOWN
        if option.provisional:
            return Placement(option.place, (option.provisional,))
        return Placement(option.place, (Note(site, message.format(option.place)),), True, naming_cuda)

    return m.replace(device, place)


def placed_by(
    m: Machine,
    call: Call,
    device: Value,
    message: str,
    otherwise: Value,
    dtype: Value = UNKNOWN,
    module: Value | None = None,
) -> Value:
    """The same, for a call that makes or moves something, and may name CUDA itself."""
    naming_cuda = m.scene(call.site) if isinstance(device, Device) and _names_cuda(call, device) else None
    if naming_cuda and follows_a_tensor(call.site) and naming_cuda.is_possible(-world(m).has(m, "cuda")):
        placement: Value = UNKNOWN  # it goes where that tensor is, which isn't known
    else:
        placement = placed(m, device, call.site, message, otherwise, naming_cuda)
    publish(m, Placed(placement, call.site, device is not NONE, naming_cuda, dtype, module))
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


def follows_a_tensor(move: Site) -> bool:
    """Whether it stands under a test such as `if x.is_cuda`."""
    return any(
        test.accesses("is_cuda", "get_device")
        or (test.refers_to("builtins.isinstance") and test.refers_to("torch.cuda"))
        for test in move.tests
    )


def device_of(m: Machine, placement: Value, owner: Obj | None = None) -> Value:
    """What `.device` gives."""

    def device(option: Value) -> Value:
        if isinstance(option, Placement) and option.place.kind not in ("dispatched", "unseen"):
            is_unchosen = option.place.kind == "cpu" and not option.chosen and not isinstance(owner, Instance)
            provisional = option.trace[0] if is_unchosen and option.trace else None
            return Device(option.place, is_of_a_tensor=option.place.kind == "cuda", provisional=provisional)
        if isinstance(owner, Instance) and isinstance(held := world(m).model_entry, Placement):
            return Device(held.place)  # a module's method asks for that of a part
        unknown = m.external_symbol(f"<device of {owner.serial}>") if owner else Symbol()
        IS_DEVICE.learn(unknown)
        IS_DEVICE_OF_UNKNOWN.learn(unknown, not isinstance(owner, Instance))
        unknown.excluded = (None,)
        return unknown

    return m.replace(placement, device)


def _is_available(m: Machine, spec: Spec, call: Call) -> Value:
    return m.boolean(world(m).has(m, str(spec.device)))


def register(registry: Registry) -> None:
    registry.function(_device, "torch.device")
    registry.function(_set_device, "torch.cuda.set_device")
    registry.function(_current_device, "torch.cuda.current_device")
    registry.function(_device_count, "torch.cuda.device_count")
    registry.function(_set_default_device, "torch.set_default_device")
    registry.function(_set_default_tensor_type, "torch.set_default_tensor_type")
    registry.family(_is_available, "availability")
