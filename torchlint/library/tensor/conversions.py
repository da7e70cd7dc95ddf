"""Reads the arguments of `.to()`, `.cuda()`, `.half()` and their kin, which modules and tensors share."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, Const, Obj, Value, is_none, options
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library.core.world import State
from torchlint.library.facts.devices import CPU, Conversion, Place, placement_of
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.tensor.devices import Device, as_device, device_of
from torchlint.library.tensor.dtypes import DType, typed
from torchlint.source import tree

MOVES = frozenset(["to", "cuda", "cpu", "xpu"])
CASTS = frozenset(["half", "float", "double", "bfloat16"])
CAST_METHODS = {DTYPES[method]: method for method in CASTS}
_BOTH = MOVES | CASTS


def is_conversion(method: str) -> bool:
    return method in _BOTH


def read_conversion(m: Machine, method: str, call: Call) -> Conversion:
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
    targets = [(guard, each.place) for guard, each in cases(m, device, Device)]
    return Conversion(method, device, targets, dtype, _argument(call, device_site))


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
