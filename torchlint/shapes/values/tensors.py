"""Tensors and arrays, as the shapes that they may have."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value, certainty, is_none
from torchlint.flow.values.facts import Fact, Flag
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.fitting import Fit, Ranks
from torchlint.shapes.knowledge import new_fit
from torchlint.shapes.shape import Axes, Shape, any_shape, joined

_MAX_STEPS_SHOWN = 8


class Case(NamedTuple):
    """A shape, and the ranks of unknown inputs for which the tensor has it."""

    shape: Shape
    ranks: tuple[tuple[Axes, Ranks], ...] = ()

    def is_possible(self, fit: Fit) -> bool:
        return all(max(low, fit.ranks(axes)[0]) <= min(high, fit.ranks(axes)[1]) for axes, (low, high) in self.ranks)


class Step(NamedTuple):
    """Where a tensor got its shape."""

    site: Site
    maker: str
    shapes: Sequence[Shape]
    earlier: Step | None

    @property
    def trace(self) -> Trace:
        steps: list[Step] = [self]
        while steps[-1].earlier:
            steps.append(steps[-1].earlier)
        shown = [each for each in steps if reduce(joined, each.shapes).says_something]
        shown = shown if len(shown) <= _MAX_STEPS_SHOWN else [*shown[: _MAX_STEPS_SHOWN - 1], shown[-1]]
        return tuple(Note(each.site, f"{each.maker} gives {reduce(joined, each.shapes)}") for each in reversed(shown))


class Shaped(Value):
    """The data of a tensor. `values/methods.py` has the subclass with its behaviour."""

    __slots__ = ("cases", "history", "is_array")

    def __init__(self, cases: Sequence[Case], history: Step | None = None, is_array: bool = False) -> None:
        self.cases = tuple(cases)
        self.history = history
        self.is_array = is_array

    def identity(self) -> Hashable:
        return self.cases, self.is_array

    def shapes(self, m: Machine) -> list[Shape]:
        """Those that are still possible, with all that has been learnt since."""
        fit = new_fit(m)
        possible = [each for each in self.cases if each.is_possible(fit)]
        found = [
            new_fit(m, dict(each.ranks)).shape(each.shape) if each.ranks else fit.shape(each.shape) for each in possible
        ]
        return list(dict.fromkeys(found)) or [any_shape()]

    def shape(self, m: Machine) -> Shape:
        return reduce(joined, self.shapes(m))

    def forget_shape(self) -> None:
        self.cases, self.history = (Case(any_shape()),), None

    def forget(self, m: Machine) -> None:
        """Its values may have changed."""
        for each in self.cases:
            if each.shape.highest:
                each.shape.highest.forget()

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if is_none(other) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name in ("torch.Tensor", "numpy.ndarray"):
            return certainty(self.is_array == (name == "numpy.ndarray"))
        return NEVER if name.startswith("builtins.") else m.logic.atom()

    def parts(self) -> Iterable[Value]:
        return ()


AS_TENSOR = Fact[Shaped](survives_joins=False)  # what an unknown value is, if it is a tensor
IS_TENSOR = Flag(survives_joins=False)


def shaped(value: Value) -> Shaped:
    """An unknown value has the same unknown axes each time."""
    if isinstance(value, Shaped):
        return value
    found = AS_TENSOR.of(value) or Shaped([Case(any_shape())])
    if isinstance(value, Symbol):
        AS_TENSOR.learn(value, found)
    return found
