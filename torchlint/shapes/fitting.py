"""What the rule of an operation works with: it demands sizes and ranks, and so learns them or finds a misfit."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from typing import Any, Literal

from torchlint.shapes.shape import Axes, Lead, Shape
from torchlint.shapes.sizes import Applied, Factor, Size, Variable, applied, differ, solved, substituted

Kind = Literal[
    "layer", "layout", "view", "strides", "divisor", "operands", "loss", "column", "batch first", "index",
    "checkpoint",
]  # fmt: skip
Ranks = tuple[int, float]  # the least and the most
Learnt = dict[Hashable, Any]  # a size for an unknown, and `Ranks` for `Axes`


@dataclass(eq=False)
class Misfit(Exception):
    """`message` has `{operation}` for the layer or the function."""

    kind: Kind
    message: str
    help: str
    actual: Size | None = None
    expected: Size | None = None
    parameter: str | None = None  # of the layer's constructor: it would fit if that were `actual`
    is_about_rank: bool = False
    raises: str | None = "RuntimeError"
    is_certain: bool = True  # else it is harmless for some sizes, or for some purposes


class NeedsRank(Exception):
    """The rule is run again for each number of these axes."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape


class Undecided(Exception):
    """An argument that decides the result isn't known."""


class Reading(Variable):
    """The size of an axis that can be told only once the rank is known, such as `x.size(1)`."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[[Fit], Size | None]) -> None:
        super().__init__()
        self.read = read


class Fit:
    """One attempt at an operation. `recall` gives what earlier ones have learnt, and `known` has its keys."""

    __slots__ = ("_known", "_open", "_recall", "learnt", "warning")

    def __init__(self, recall: Callable[[Hashable], Any], known: Container[Hashable], assumed: Learnt | None) -> None:
        self._known = known
        self._recall = recall
        self._open: list[Factor] = []
        self.learnt: Learnt = assumed.copy() if assumed else {}
        self.warning: Misfit | None = None  # the operation goes through, and computes the wrong thing

    def size(self, size: Size) -> Size:
        for factor in () if isinstance(size, int) else size.factors:
            if type(factor) is not Variable or factor in self._known or factor in self.learnt:
                return substituted(size, self._value_of)
        return size

    def _value_of(self, factor: Factor) -> Size | None:
        if type(factor) is Variable and factor not in self._known and factor not in self.learnt:
            return None
        if factor in self._open:  # what two branches have learnt may form a circle
            return None
        self._open.append(factor)
        try:
            return self._looked_up(factor)
        finally:
            self._open.pop()

    def _looked_up(self, factor: Factor) -> Size | None:
        value = self.learnt[factor] if factor in self.learnt else self._recall(factor)
        if isinstance(factor, Reading) and (read := factor.read(self)) is not None:
            value = read
        if value is not None:
            return self.size(value)
        if isinstance(factor, Applied) and (operands := tuple(map(self.size, factor.operands))) != factor.operands:
            return self.size(applied(factor.function, *operands))
        return None

    def ranks(self, axes: Axes) -> Ranks:
        found: Ranks = self.learnt.get(axes) or self._recall(axes) or (0, math.inf)
        return found

    def shape(self, shape: Shape) -> Shape:
        sizes, lead = shape.sizes, shape.lead
        if lead:
            least, most = self.ranks(lead.axes)
            if least > lead.depth:
                sizes = (*map(lead.axes.size, reversed(range(lead.depth, least))), *sizes)
                lead = Lead(lead.axes, least)
            lead = None if most <= lead.depth else lead
        sizes = tuple([each if type(each) is int else self.size(each) for each in sizes])
        return shape if lead is shape.lead and sizes == shape.sizes else Shape(sizes, lead, *shape[2:])

    def equal(self, first: Size, second: Size) -> bool:
        """False if they can't be. Otherwise they are from here on."""
        first, second = self.size(first), self.size(second)
        if first == second:
            return True
        if differ(first, second):
            return False
        if solution := solved(first - second):
            self.learnt[solution[0]] = solution[1]
        return True

    def ranked(self, shape: Shape, least: int, most: float | None = None, kind: Kind = "operands") -> Shape:
        """The shape with at least `least` axes spelled out. By default it has just that many."""
        shape, most = self.shape(shape), least if most is None else most
        count = len(shape.sizes)
        if shape.lead:
            axes, depth = shape.lead
            low, high = self.ranks(axes)
            low, high = max(low, depth + max(least - count, 0)), min(high, depth + most - count)
            if low <= high:
                self.learnt[axes] = low, high
                return self.shape(shape)
        elif least <= count <= most:
            return shape
        wanted = f"at least {least}" if most == math.inf else f"{least}" if most == least else f"{least} or {most}"
        advice = "add the missing axis with `unsqueeze`" if count < least else "drop or merge the axis that is too many"
        message = f"{{operation}} needs {wanted} axes, and gets {shape}"
        raise Misfit(kind, message, advice, is_about_rank=True)

    def trailing(self, shape: Shape, count: int, kind: Kind = "operands") -> Shape:
        return self.ranked(shape, count, math.inf, kind)

    def closed(self, shape: Shape) -> Shape:
        if (shape := self.shape(shape)).lead:
            raise NeedsRank(shape)
        return shape

    def axis(self, shape: Shape, dim: object, added: int = 0) -> tuple[Shape, int]:
        """The shape with that axis spelled out, and its negative position. With `added`, it is one of the result's."""
        if type(dim) is not int:
            raise Undecided
        if shape.rank == 0 and not added:
            raise Undecided  # torch lets a scalar stand for a vector
        try:
            shape = self.trailing(shape, max((-dim if dim < 0 else dim + 1) - added, 0))
        except Misfit:
            message = f"{{operation}} names axis {dim} of {shape}"
            raise Misfit(
                "index", message, "name an axis that it has", is_about_rank=True, raises="IndexError"
            ) from None
        return (shape, dim) if dim < 0 else (self.closed(shape), dim - len(shape.sizes) - added)
