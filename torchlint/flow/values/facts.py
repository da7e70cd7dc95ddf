"""Facts that say what an unknown value is.

A value is the same thing on every path, so these hold under every guard, whichever branch revealed them. What may
differ between paths, such as a device, is a cell of the object, which `Machine.write` guards.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, TypeVar

from torchlint.flow.values.base import Value

if TYPE_CHECKING:
    from torchlint.flow.values.symbols import Symbol

T = TypeVar("T")


class Fact(Generic[T]):
    __slots__ = ("is_lost_on_change", "survives_joins")

    def __init__(self, *, survives_joins: bool = True, is_lost_on_change: bool = False) -> None:
        self.survives_joins = survives_joins  # where branches join, a symbol that has it stays its own alternative
        self.is_lost_on_change = is_lost_on_change  # when an item is assigned, or unseen code gets the symbol

    def of(self, value: Value | None) -> T | None:
        return value.facts.get(self) if value else None  # type: ignore[return-value]  # `cast` is a call

    def learn(self, symbol: Symbol, content: T) -> None:
        symbol.facts[self] = content


class Flag(Fact[bool]):
    """A fact with no content."""

    __slots__ = ()

    def holds(self, value: Value | None) -> bool:
        return value is not None and self in value.facts

    def learn(self, symbol: Symbol, content: bool = True) -> None:
        if content:
            symbol.facts[self] = True


TYPE = Fact[str]()  # the dotted name of its class
MADE_BY = Fact[str](survives_joins=False)  # the dotted name of the library function that returned it
IS_ELEMENT = Flag(survives_joins=False)  # a `for` loop has taken it from an iterable
MINIMUM = Fact[int]()  # of an integer
AS_INT = Fact[Value]()  # what `int()` gives for it
AS_TEXT = Fact[Value]()  # the string of a path
