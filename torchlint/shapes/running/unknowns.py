"""What uses of an unknown value give, and what code that isn't followed may change."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value, options
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import spec_of
from torchlint.shapes.running.forgetting import forget_what_callbacks_write
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import unknown
from torchlint.shapes.values.data import Image
from torchlint.shapes.values.methods import new_tensor, subscripted, tensor_attribute, tensor_method, tensor_operation
from torchlint.shapes.values.modules import Module, assigned_attributes, may_alter
from torchlint.shapes.values.numbers import Setting
from torchlint.shapes.values.tensors import AS_TENSOR, IS_TENSOR, Shaped
from torchlint.source import tree

_CHANNELS = {"RGB": 3, "L": 1}


def attribute(m: Machine, symbol: Symbol, name: str) -> Value:
    is_a_tensor = IS_TENSOR.holds(symbol) or name in ("shape", "ndim")
    return (tensor_attribute(m, symbol, name) if is_a_tensor and name not in symbol.cells else None) or symbol.cell(
        name
    )


def item(m: Machine, symbol: Symbol, key: Value, site: Site) -> Value:
    keys = key.elements(m).items if isinstance(key, Seq) and key.kind == "tuple" else ()
    is_sliced = any(isinstance(each, Slice) or m.constant(each) in (..., None) for each in keys)
    is_named = isinstance(m.constant(key), str)
    if (IS_TENSOR.holds(symbol) and not is_named) or (is_sliced and _is_in_a_module(m)):
        return subscripted(m, symbol, key, site)
    return symbol.part(key)


def operation(m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
    is_with_tensors = IS_TENSOR.holds(symbol) and (operator not in ("==", "!=") or isinstance(other, Shaped))
    return tensor_operation(m, symbol, operator, other, site, reflected) if is_with_tensors else None


def _is_in_a_module(m: Machine) -> bool:
    """There, what has a tensor's methods is no array."""
    function = m.frame.function
    if function is None or not function.syntax.parameters or function.syntax.name == "__init__":
        return False
    name = function.syntax.parameters[0].name
    return (owner := m.frame.scope.owner_of(name)) is not None and isinstance(owner.cells[name], Module)


def method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
    forget_what_callbacks_write(m, call)
    if name == "convert" and (channels := _CHANNELS.get(str(m.constant(call.argument(0))))):
        return Image(new_tensor(Shape((channels, unknown(), unknown())), call.site, "`convert`"))
    spec = spec_of(f"torch.Tensor.{name}")
    if not spec.sizes or isinstance(symbol, Setting | Image):
        return None
    is_torchs = spec.is_distinctive or "dim" in call.keywords or (name in ("size", "dim") and _is_in_a_module(m))
    is_for_modules_too = bool(spec_of(f"torch.nn.Module.{name}").sizes)
    if (
        IS_TENSOR.holds(symbol)
        or is_torchs
        or (_is_in_a_module(m) and not is_for_modules_too and not hasattr(str, name))
    ):
        return tensor_method(m, symbol, name, call)
    if is_for_modules_too and (tensor := AS_TENSOR.of(symbol)):  # a move or a cast
        AS_TENSOR.learn(result := Symbol(), Shaped(tensor.cases, tensor.history))
        return result
    return None


def changed(m: Machine, symbol: Symbol, name: str | None, value: Value) -> None:
    if name == "data" and (tensor := AS_TENSOR.of(symbol)):
        tensor.forget_shape()
    if name is None and not isinstance(symbol, Setting):
        for key, old in list(symbol.cells.items()):
            if type(old) is not Symbol or old.facts:
                m.overwrite(symbol, key, Symbol(symbol))


def text_joined(m: Machine, start: str, rest: Value, site: Site) -> None:
    pass


def keeps_signature(decorator: str) -> bool:
    return spec_of(decorator).decorator == "transparent"


def decorated(m: Machine, function: Function) -> AbstractContextManager[object]:
    return nullcontext()


def unknown_context(m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]:
    return nullcontext(manager if isinstance(manager, Const | Symbol) else UNKNOWN)


def may_run_ahead(generator: Function) -> bool:
    return False


def call_skipped(m: Machine, function: Function, call: Call) -> Value:
    assigned = assigned_attributes(*function.site)
    first = function.syntax.parameters[0].name if function.syntax.parameters else None
    own = [each.name for each in assigned if isinstance(each, tree.Attribute) and getattr(each.value, "id", 0) == first]
    for position, given in enumerate(call.values()):
        for each in options(given):
            for name in own if position == 0 and isinstance(each, Instance) else ():
                m.overwrite(each, name, Symbol())  # type: ignore[arg-type]
            is_reached = len(own) < len(assigned) or any(map(may_alter, call.values()))
            if isinstance(each, Module) and is_reached:
                each.alter(m)
    m.escape(*call.values())
    return UNKNOWN
