"""What `x.shape` gives."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Elements, Value
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.fitting import Fit, Misfit, Reading
from torchlint.shapes.knowledge import knowledge, new_fit
from torchlint.shapes.shape import Lead
from torchlint.shapes.sizes import Size, Variable, as_factor, unknown
from torchlint.shapes.values.numbers import Number, as_value, size_of
from torchlint.shapes.values.tensors import Case, Shaped
from torchlint.source import tree


class Extent(Symbol):
    """The sizes of a tensor whose rank may be unknown."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Shaped) -> None:
        super().__init__()
        self.tensor = Shaped(tensor.cases, tensor.history)
        self.excluded = (None,)

    def listed(self, m: Machine) -> Sequence[Size | Lead]:
        shape = self.tensor.shape(m)
        return [*([shape.lead] if shape.lead else []), *shape.sizes]

    def elements(self, m: Machine) -> Elements:
        shape = self.tensor.shape(m)
        if shape.lead:
            return Elements([], exact=False)
        return Elements([as_value(axis_size(m, self.tensor, i)) for i in range(len(shape.sizes))], exact=True)

    def unpacked(self, m: Machine, count: int, starred: int | None) -> Value:
        if starred is not None:
            sizes = [
                as_value(axis_size(m, self.tensor, i - count * (i > starred))) for i in range(count) if i != starred
            ]
            rest = self.sliced(m, starred, starred - count + 1 or None)
            return (
                Seq(m, "tuple", [*sizes[:starred], *rest.elements(m).items, *sizes[starred:]])
                if rest.elements(m).exact
                else UNKNOWN
            )
        if not _has_rank(m, self.tensor, count):
            return UNKNOWN
        found = [axis_size(m, self.tensor, i) for i in range(count)]
        _name_after_the_targets(m, found)
        return Seq(m, "tuple", [*map(as_value, found)])

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        if isinstance(key, Const) and type(key.value) is int:
            return as_value(axis_size(m, self.tensor, key.value))
        if (
            isinstance(key, Slice)
            and key.bounds[2] is None
            and all(isinstance(each, int | None) for each in key.bounds)
        ):
            return self.sliced(m, *key.bounds[:2])
        return UNKNOWN if isinstance(key, Slice) else Number(unknown())

    def sliced(self, m: Machine, start: int | None, stop: int | None) -> Value:
        items, exact = self.elements(m)
        if exact:
            return Seq(m, "tuple", items[start:stop])
        start = start or 0
        if (start >= 0 and stop is not None and stop >= 0) or (start < 0 and (stop or 0) <= 0):
            return Seq(m, "tuple", [as_value(axis_size(m, self.tensor, i)) for i in range(start, stop or 0)])
        if start:
            return UNKNOWN
        axis_size(m, self.tensor, stop or -1)
        shape = self.tensor.shape(m)
        return Extent(Shaped([Case(shape.computed(*shape.sizes[:stop]))]))

    def extended(self, m: Machine, more: Sequence[Value]) -> Extent:
        shape = self.tensor.shape(m)
        return Extent(Shaped([Case(shape.computed(*shape.sizes, *(size_of(m, each) for each in more)))]))

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        own, others = self.elements(m), other.elements(m) if isinstance(other, Seq | Extent) else None
        if operator != "+" or others is None or not others.exact:
            return UNKNOWN if operator == "+" else None
        if own.exact:
            return Seq(m, "tuple", [*others.items, *own.items] if reflected else [*own.items, *others.items])
        return UNKNOWN if reflected else self.extended(m, others.items)


def _has_rank(m: Machine, tensor: Shaped, count: int) -> bool:
    """Unpacking its shape shows it."""
    for case in tensor.cases:
        fit = new_fit(m)
        if case.is_possible(fit):
            fit.learnt.update(case.ranks)
            try:
                fit.ranked(case.shape, count)
            except Misfit:
                continue
            if sum(each.rank in (None, count) for each in tensor.shapes(m)) == 1:
                knowledge(m).learn(fit.learnt, m.path)
                return True
    return False


def _name_after_the_targets(m: Machine, found: Sequence[Size]) -> None:
    match m.frame.statement:
        case tree.Assign([tree.Display(items=targets)]) if len(targets) == len(found):
            for target, factor in zip(targets, map(as_factor, found), strict=True):
                if isinstance(factor, Variable) and factor.name == "?" and isinstance(target, tree.Name):
                    factor.name = target.id.strip("_") or "?"


def axis_size(m: Machine, tensor: Shaped, dim: int) -> Size:
    if len(tensor.cases) == 1 and tensor.cases[0].shape.lead:
        fit = new_fit(m, dict(tensor.cases[0].ranks))
        try:
            fit.trailing(tensor.cases[0].shape, -dim if dim < 0 else dim + 1)
        except Misfit:
            return unknown()
        if not m.handlers:
            knowledge(m).learn(fit.learnt, m.path)
    cases, memo = tensor.cases, knowledge(m).memo
    if (size := _read(new_fit(m), cases, dim)) is not None:
        return size
    if (cases, dim) not in memo:
        memo[cases, dim] = unknown(Reading(lambda fit: _read(fit, cases, dim)))
    found: Size = memo[cases, dim]
    return found


def _read(fit: Fit, cases: Sequence[Case], dim: int) -> Size | None:
    """The size on which all possible cases agree."""
    shapes = [fit.shape(each.shape) for each in cases if each.is_possible(fit)]
    found = {
        each.sizes[dim] if -len(each.sizes) <= dim < (each.rank or 0) else None
        for each in shapes
        if each.lead or -len(each.sizes) <= dim < len(each.sizes)
    }
    return found.pop() if len(found) == 1 else None
