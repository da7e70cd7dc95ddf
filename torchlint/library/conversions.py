"""Reads the arguments of `.to()`, `.cuda()`, `.half()` and their kin, which modules and tensors share."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Obj, Value, is_none, options
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library.devices import DTYPES, Device, DType, as_device, device_of
from torchlint.library.events import Conversion
from torchlint.library.places import CPU, Place, cases, placement_of
from torchlint.library.roles import IS_MODULE, IS_TENSOR
from torchlint.library.traits import KnownDType, state_of
from torchlint.library.world import State
from torchlint.source import tree
from torchlint.source.uses import next_statement

MOVES = frozenset(["to", "cuda", "cpu", "xpu"])
CASTS = frozenset(["half", "float", "double", "bfloat16"])
CAST_METHODS = {DTYPES[method]: method for method in CASTS}
_OF_A_TENSOR = {"shape", "ndim", "data", "T", "device", "is_cuda", "dtype", "grad", "requires_grad"}
_BOTH = MOVES | CASTS


@dataclass(frozen=True)
class MoveWithoutTarget(Event):
    pass


@dataclass(frozen=True)
class ConversionDropped(Event):
    """The result of a conversion isn't used. That is harmless for a module, which an `unknown` receiver may be."""

    method: str
    unknown: Symbol | None
    can_be_rebound: bool

    @property
    def is_shown(self) -> bool:
        """Whether the next statement only displays the tensor's device or dtype, as a lesson on this does."""
        site, tensor = self.scene.site, self.scene.site.receiver
        match next_statement(site.source, site.parent.node):
            case tree.ExprStmt(tree.Attribute(shown, "is_cuda" | "device" | "dtype")) if tensor:
                return site.at(shown).text == tensor.text
        return False

    @property
    def is_a_farewell(self) -> bool:
        """`x.cpu()` before `x` is let go. It doesn't free the memory that it is meant to, and nothing depends on it."""
        site, tensor = self.scene.site, self.scene.site.receiver
        if self.method != "cpu" or tensor is None or not isinstance(tensor.node, tree.Name):
            return False
        following = next_statement(site.source, site.parent.node)
        return isinstance(following, tree.Delete) or "empty_cache" in site.source.mentions(site.source.scope(site.node))

    @property
    def is_of_a_tensor(self) -> bool:
        """Any use of the receiver, even a later one, may show that."""
        if self.unknown is None:
            return True
        attributes = {name for name in self.unknown.cells if isinstance(name, str)}
        return IS_TENSOR.holds(self.unknown) and not IS_MODULE.holds(self.unknown) and attributes <= _OF_A_TENSOR


def is_conversion(method: str) -> bool:
    return method in _BOTH


def read_conversion(m: Machine, method: str, call: Call) -> tuple[Value, Conversion]:
    """The target, as `as_device` gives it, and the request as rules see it."""
    device: Value = NONE
    dtype = device_site = None
    if method in CASTS:
        dtype = DTYPES[method]
    elif method == "cpu":
        device = Device(CPU)
    elif method != "to":
        device_site, device = call.site_of(0, "device"), _indexed(m, method, call)
    else:
        first = call.argument(0)
        if _is_dtype(first):
            dtype = _dtype_name(m, first)
        else:
            device_site, device = call.site_of(0, "device"), _target(m, call)
            second = call.argument(1 if len(call.positional) > 1 else None, "dtype")
            if second is not ABSENT and not call.unseen_keywords and not isinstance(m.narrow(second), Const):
                dtype = _dtype_name(m, second)
    if method == "to" and not call.values() and call.is_written and not _follows_a_move(call.site):
        m.emit(MoveWithoutTarget(m.scene(call.site)))
    targets = [(guard, each.place) for guard, each in cases(m, device, Device)]
    return device, Conversion(method, targets, dtype, _argument(call, device_site))


def _follows_a_move(call: Site) -> bool:
    match call.node:
        case tree.Call(tree.Attribute(tree.Call(tree.Attribute(_, method)))):
            return method in MOVES
    return False


def _indexed(m: Machine, kind: str, call: Call) -> Value:
    device = as_device(m, call.argument(0, "device"), f".{kind}", call)
    return m.replace(
        device, lambda each: each if isinstance(each, Device) and each.place.kind == kind else Device(Place(kind))
    )


def _target(m: Machine, call: Call) -> Value:
    value = m.narrow(call.argument(0, "device"))
    if any(isinstance(each, Obj) and State.PLACEMENT in each.cells for each in options(value)):
        return as_device(m, device_of(m, placement_of(m, value)), ".to", call)  # `.to(other_tensor)`
    names_a_device = any(isinstance(each, Device | Const) and not is_none(each) for each in options(value))
    is_certain = names_a_device or "device" in call.keywords or "dtype" in call.keywords or len(call.positional) > 1
    return as_device(m, value, ".to", call, is_certain)


def typed(m: Machine, value: Value, site: Site, otherwise: Value) -> Value:
    """What a dtype argument gives."""

    def read(option: Value) -> Value:
        if isinstance(option, DType) and option.name != "?":
            return KnownDType(option.name, (Note(site, f"this gives {option.name}"),))
        return otherwise if option is ABSENT or is_none(option) else UNKNOWN

    return m.replace(m.narrow(value), read)


def dtype_argument(m: Machine, method: str, call: Call, before: Value) -> Value:
    """The dtype after a conversion."""
    if method != "to":
        return typed(m, DType(DTYPES[method]), call.site, before) if method in CASTS else before
    first = m.narrow(call.argument(0))
    if _is_dtype(first):
        return typed(m, first, call.site, before)
    second = call.argument(1 if len(call.positional) > 1 else None, "dtype")
    if second is not ABSENT and not isinstance(m.narrow(second), Const):
        return typed(m, second, call.site, before)
    names_a_device = all(
        isinstance(each, Device | Const | Prefixed)
        or (isinstance(each, Symbol) and Place("symbolic", None, each).is_device)
        for each in options(first)
    )
    return before if first is ABSENT or names_a_device else state_of(m, first, State.DTYPE)


def _is_dtype(value: Value) -> bool:
    return any(isinstance(each, DType) or (TYPE.of(each) == "torch.dtype") for each in options(value))


def _dtype_name(m: Machine, value: Value) -> str:
    value = m.narrow(value)
    return value.name if isinstance(value, DType) else "?"


def _argument(call: Call, site: Site | None) -> tree.Argument | None:
    return next((each for each in call.written if site and each.value is site.node), None)
