"""Lists that keep their order when an item is added on some paths only, and samples of those that don't."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Elements, Value
from torchlint.flow.values.containers import Seq, elements_of

Entries = Sequence[tuple[Guard, Value]]  # each item, with when it is there


class _Cell(Enum):
    ORDER = auto()


class _Order(Value):
    __slots__ = ("entries",)

    def __init__(self, entries: Entries) -> None:
        self.entries = entries

    def parts(self) -> Iterable[Value]:
        return ()


class Listing(Seq):
    __slots__ = ()

    def _hold(self, m: Machine, items: Sequence[Value], exact: bool) -> None:
        super()._hold(m, items, exact)
        self._forget_order(m)

    def _forget_order(self, m: Machine) -> None:
        if isinstance(self.cells.get(_Cell.ORDER), _Order):
            m.overwrite(self, _Cell.ORDER, UNKNOWN)

    def forget(self, m: Machine) -> None:
        super().forget(m)
        self._forget_order(m)

    def extend(self, m: Machine, more: Elements) -> None:
        self.add(m, [(ALWAYS, each) for each in more.items] if more.exact else None, more)

    def add(self, m: Machine, entries: Entries | None, more: Elements) -> None:
        """`entries` is `more` in order, where that is known."""
        order = self.cells.get(_Cell.ORDER)  # whole, since other paths will read it too
        before = order.entries if isinstance(order, _Order) else entries_of(m, self)
        super().extend(m, more)
        if before is not None and entries is not None and not self.elements(m).exact:
            path = ALWAYS if m.logic.implies(self.born, m.path) else m.path
            m.overwrite(self, _Cell.ORDER, _Order([*before, *((m.logic.both(path, g), each) for g, each in entries)]))


class Run(Seq):
    """Any number of items, of which these are the first and, where it differs, the last."""

    __slots__ = ()

    def __init__(self, m: Machine, items: Sequence[Value]) -> None:
        super().__init__(m, "iterator", items, exact=False)

    def forget(self, m: Machine) -> None:
        pass


def entries_of(m: Machine, value: Value) -> Entries | None:
    """All of a sequence's items, in order."""
    value = m.narrow(value)
    if isinstance(listing := getattr(value, "children", value), Listing):  # a container of modules
        order = listing.cells.get(_Cell.ORDER)
        if isinstance(order, _Order):
            found = [(guard, each) for guard, each in order.entries if m.logic.overlap(guard, m.path)]
            return [(ALWAYS if m.logic.implies(m.path, guard) else guard, each) for guard, each in found]
    items, exact = elements_of(m, value)
    return [(ALWAYS, each) for each in items] if exact else None


def as_listing(m: Machine, value: Value) -> Value:
    return Listing(m, "list", *value.elements(m)) if type(value) is Seq and value.kind == "list" else value
