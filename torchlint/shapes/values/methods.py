"""What a tensor does, and an unknown value that is used as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, UNKNOWN, Const, Elements, Value, is_none
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.external import External
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.shapes.operations import arithmetic, indexing, reshaping
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import product, unknown
from torchlint.shapes.values.applying import Operation, Rule, apply, rule_of
from torchlint.shapes.values.extents import Extent, axis_size
from torchlint.shapes.values.numbers import Number, Setting, as_value, is_scalar
from torchlint.shapes.values.tensors import Case, Shaped, Step, shaped
from torchlint.source import tree

_OPERATORS: dict[str, Callable[..., Any]] = {
    "@": arithmetic.matmul,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), arithmetic.comparison),
    **dict.fromkeys(("&", "|", "^", "~"), arithmetic.bitwise),
}


class Tensor(Shaped):
    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return tensor_attribute(m, self, name) or UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name in ("data", "shape"):
            self.forget_shape()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return tensor_method(m, self, name, call)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return subscripted(m, self, key, site)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        if isinstance(m.narrow(value), Shaped) and isinstance(part := self.item(m, key, m.statement), Shaped):
            run(m, indexing.assigned, "this", m.statement, [part, value], self.is_array)
        self.forget(m)

    def elements(self, m: Machine) -> Elements:
        rows = run(m, reshaping.unbind, "iterating", m.statement, [self], self.is_array)
        return Elements(rows.elements(m).items[:1], exact=False)

    def unpacked(self, m: Machine, count: int, starred: int | None) -> Value:
        rows = self.elements(m).items
        return Seq(m, "tuple", list(rows) * count) if rows and starred is None else UNKNOWN

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        return tensor_operation(m, self, operator, other, site, reflected)


def new_tensor(shape: Shape, site: Site, maker: str, earlier: Step | None = None) -> Tensor:
    return Tensor([Case(shape)], Step(site, maker, [shape], earlier))


def run(
    m: Machine, function: Callable[..., Any], name: str, site: Site, operands: Sequence[Value], is_array: bool = False
) -> Value:
    return apply(
        m, Operation(Rule(function), name, Call(site, list(operands), is_written=False), Tensor, None, is_array)
    )


def _is_an_array(value: Value) -> bool:
    return isinstance(value, Shaped) and value.is_array


def _is_the_bool_dtype(value: Value) -> bool:
    return isinstance(value, External) and value.name in ("torch.bool", "builtins.bool")


def _spec(value: Value, name: str) -> Spec:
    return spec_of(f"{'numpy.ndarray' if _is_an_array(value) else 'torch.Tensor'}.{name}")


def tensor_attribute(m: Machine, value: Value, name: str) -> Value | None:
    if name == "shape":
        return Extent(shaped(value))
    if name == "ndim":
        return rank_of(m, shaped(value))
    if name in ("T", "mT", "data", "real", "imag") and not (name == "data" and _is_an_array(value)):
        functions = {"T": reshaping.reverse_axes, "mT": reshaping.transpose_last, "data": arithmetic.identity}
        function = functions.get(name, arithmetic.same)
        return run(m, function, f"`.{name}`", m.reading(name) or m.statement, [value], _is_an_array(value))
    return None


def rank_of(m: Machine, tensor: Shaped) -> Value:
    rank = tensor.shape(m).rank
    return Number(unknown()) if rank is None else Const(rank)


def tensor_method(m: Machine, value: Value, name: str, call: Call) -> Value:
    spec, tensor = _spec(value, name), shaped(value)
    is_in_place = name.endswith("_") and not name.startswith("_")
    # A program that reads the values may well act on them.
    if is_in_place or name in ("item", "tolist") or any(map(_is_the_bool_dtype, call.values())):
        tensor.forget(m)
    if rule := rule_of(spec):
        given = replace(call, positional=[value, *call.positional], skipped=-1)
        gives_arrays = tensor.is_array or name == "numpy"
        result = apply(m, Operation(rule, f"`{name}`", given, Tensor, None, gives_arrays))
        return value if rule.function is arithmetic.in_place else result
    match spec.sizes:
        case ("size",) if not call.values():
            return Extent(tensor)
        case ("size",):
            dim = m.narrow(call.argument(0, "dim"))
            return m.each(dim, lambda each: Extent(tensor).item(m, each, call.site))
        case ("rank",):
            return rank_of(m, tensor)
        case ("count",):
            shape = tensor.shape(m)
            return as_value(unknown() if shape.lead else product(shape.sizes))
        case ("resizing",):
            tensor.forget_shape()
            return value
        case ("scalar",) if not call.values():
            run(m, arithmetic.single_number, f"`{name}`", call.site, [value], tensor.is_array)
    return value if is_in_place else UNKNOWN


def length_of(m: Machine, tensor: Shaped) -> Value:
    return as_value(axis_size(m, tensor, 0))


def subscripted(m: Machine, value: Value, key: Value, site: Site) -> Value:
    def pick(option: Value) -> Value:
        items, exact = option.elements(m) if isinstance(option, Seq) and option.kind == "tuple" else ([option], True)
        return run(m, indexing.subscript, "this", site, [value, *items], _is_an_array(value)) if exact else UNKNOWN

    return m.each(m.narrow(key), pick)


def tensor_operation(
    m: Machine, value: Value, operator: str, other: Value, site: Site, reflected: bool
) -> Value | None:
    if is_none(other) or other is NONE:
        return None
    if not isinstance(other, Shaped | Symbol | Const) and other is not UNKNOWN:
        return UNKNOWN
    if operator != "@" and isinstance(other, Setting | Number) and _absorbs_a_setting(m, value, other):
        other = Const(0)
    is_array = _is_an_array(value) and (_is_an_array(other) or is_scalar(other))
    if _is_an_array(value) and not is_array:
        return UNKNOWN
    if isinstance(site.node, tree.AugAssign) and not reflected and operator != "@":
        shaped(value).forget(m)
        result = run(m, arithmetic.in_place, f"`{operator}=`", site, [value, other], is_array)
        return value if result is UNKNOWN else result
    function = _OPERATORS.get(operator, arithmetic.pointwise)
    return run(m, function, f"`{operator}`", site, [other, value] if reflected else [value, other], is_array)


def _absorbs_a_setting(m: Machine, value: Value, other: Value) -> bool:
    """What a constructor is given may be a tensor, but hardly one with more axes than a batch."""
    shape = shaped(value).shape(m)
    return is_scalar(other) or (isinstance(other, Setting) and len(shape.sizes) > 1 and 1 not in shape.sizes)
