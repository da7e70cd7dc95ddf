"""Tensors: their device, and enough of their shape to know when one can't be 0-dim."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from torchlint.flow.arguments import Call
from torchlint.flow.containers import Seq, Slice
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT, UNKNOWN, Const, Elements, Obj, Value, certainty, is_none, options
from torchlint.library import api, tables
from torchlint.library.conversions import is_conversion, read_conversion
from torchlint.library.devices import DType, as_device, device_of, placed
from torchlint.library.operands import Input, meet
from torchlint.library.places import placement_of
from torchlint.library.world import State
from torchlint.source import tree


class Tensor(Obj):
    __slots__ = ("is_parameter", "least_rank")

    def __init__(self, m: Machine, placement: Value, least_rank: int = 0, is_parameter: bool = False) -> None:
        super().__init__(m.path)
        self.cells[State.PLACEMENT] = placement
        self.least_rank = max(least_rank, 0)
        self.is_parameter = is_parameter

    @property
    def placement(self) -> Value:
        return self.cells[State.PLACEMENT]

    def _like(self, m: Machine, least_rank: int) -> Tensor:
        return Tensor(m, m.narrow(self.placement), least_rank)

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "device":
            return device_of(m, m.narrow(self.placement), self)
        if name == "dtype":
            return DType()
        if name == "is_cuda":
            return m.boolean(m.when(self.attribute(m, "device"), lambda device: _is_cuda(m, device)))
        return self._like(m, self.least_rank) if name in ("data", "T", "mT") else UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name == "data":
            m.write(self, State.PLACEMENT, placement_of(m, value))

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if is_none(other) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name.startswith(("builtins.", "numpy.", "collections.", "typing.")) or name in (
            "torch.Tensor",
            "torch.nn.Module",
        ):
            return certainty(name == "torch.Tensor")
        return m.logic.atom()

    def parts(self) -> Iterable[Value]:
        return ()

    def forget(self, m: Machine) -> None:
        if self.is_parameter:
            self.forget_placement(m)

    def forget_placement(self, m: Machine) -> None:
        if self.placement is not UNKNOWN:
            m.write(self, State.PLACEMENT, UNKNOWN)

    def identity(self) -> Hashable:
        return Tensor if self.placement is UNKNOWN and not self.is_parameter else id(self)

    def merged_with(self, other: Value) -> Value:
        return other if least_rank(other) < self.least_rank else self

    def elements(self, m: Machine) -> Elements:
        return Elements([self._like(m, self.least_rank - 1)], exact=False)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        keys = key.elements(m).items if isinstance(key, Seq) and key.kind == "tuple" else [key]
        node = site.node
        own = Input(self.placement, site.at(node.value) if isinstance(node, tree.Subscript) else None)
        for index in keys:
            if least_rank(index):
                where = site.at(node.index) if isinstance(node, tree.Subscript) and index is key else None
                meet(m, [own, Input(placement_of(m, index), where, may_stay_on_cpu=True)], site)
        return self._like(m, self.least_rank + sum(_rank_change(index) for index in keys))

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if isinstance(other, Const):
            return None if other.value is None else self._like(m, self.least_rank)
        sides: Sequence[tree.Node | None] = (None, None)
        match site.node:
            case tree.Binary(left, _, right) | tree.AugAssign(left, _, right) | tree.Compare([left, right]):
                sides = (right, left) if reflected else (left, right)
        operands = [(value, site.at(node) if node else None) for value, node in zip((self, other), sides, strict=True)]
        return combine(m, operands, site, is_pointwise=operator != "@")

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        api.method_called(m, "torch.Tensor", name, call)
        if is_conversion(name):
            device, _ = read_conversion(m, name, call)
            return Tensor(m, placed(m, device, call.site, "moved to {}", m.narrow(self.placement)), self.least_rank)
        if name in tables.NEW_METHODS:
            device = as_device(m, call.argument(None, "device"), f".{name}", call)
            return Tensor(m, placed(m, device, call.site, "made on {}", m.narrow(self.placement)))
        if name == "type_as":
            return Tensor(m, placement_of(m, call.argument(0, "other")), self.least_rank)
        return apply(m, name, (self, call.site.receiver), call, first_operand=0)


def apply(m: Machine, name: str, subject: tuple[Value, Site | None], call: Call, first_operand: int) -> Value:
    """An operation that is both a method and a function of torch. Other operands start at `first_operand`."""
    tensor = subject[0]
    if name in tables.POINTWISE or name in tables.STRICT:
        other = (call.argument(first_operand, "other"), call.site_of(first_operand, "other"))
        return combine(m, [subject, other], call.site, is_pointwise=name in tables.POINTWISE)
    placement, rank = placement_of(m, tensor), least_rank(tensor)
    if name in tables.SPLITS:
        return Seq(m, "tuple", [Tensor(m, placement, 1)], exact=False)
    if name in tables.KEEPS_SHAPE or name in tables.ADDS_DIMENSION:
        return Tensor(m, placement, rank + (name in tables.ADDS_DIMENSION))
    if name in tables.RESHAPES:
        sizes = call.positional[first_operand:] if name in ("view", "reshape", "expand", "repeat") else []
        is_explicit = len(sizes) > 1 or (len(sizes) == 1 and isinstance(sizes[0], Const))
        return Tensor(m, placement, len(sizes) if is_explicit else min(rank, 1))
    if name in tables.REDUCES:
        has_one_dimension = name != "norm" and isinstance(call.argument(first_operand, "dim"), Const)
        return Tensor(m, placement, rank - 1 if has_one_dimension else 0)
    return UNKNOWN


def combine(m: Machine, operands: Sequence[tuple[Value, Site | None]], site: Site, is_pointwise: bool) -> Value:
    tensors = [(value, where) for value, where in operands if not isinstance(value, Const) and value is not ABSENT]
    if not tensors:
        return UNKNOWN
    inputs = [Input(placement_of(m, value), where, is_pointwise and not least_rank(value)) for value, where in tensors]
    ranks = [least_rank(value) for value, _ in tensors]
    return Tensor(m, meet(m, inputs, site), max(ranks) if is_pointwise else max(ranks) - 1)


def least_rank(value: Value) -> int:
    return min(each.least_rank if isinstance(each, Tensor) else 0 for each in options(value))


def _rank_change(index: Value) -> int:
    if isinstance(index, Slice) or (isinstance(index, Const) and index.value is ...):
        return 0
    if is_none(index):
        return 1
    return 0 if least_rank(index) == 1 or isinstance(index, Seq) else -1


def _is_cuda(m: Machine, device: Value) -> Guard:
    return m.attribute(device, "type").compare(m, "==", Const("cuda")) or m.logic.atom()
