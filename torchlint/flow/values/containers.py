"""Lists, tuples, sets and other things that are iterated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.values.base import (
    ABSENT,
    UNKNOWN,
    Choice,
    Const,
    Definite,
    Elements,
    Obj,
    Value,
    certainty,
    is_none,
)
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.symbols import Symbol

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

MAX_SAMPLES = 12


class _Cell(Enum):
    __hash__ = object.__hash__

    CONTENTS = auto()
    EXHAUSTED = auto()


_CONTENTS = _Cell.CONTENTS  # reading an enum's member is slow


@dataclass(slots=True, eq=False)
class Exhausted(Value):
    site: Site


class Slice(Definite):
    __slots__ = ("bounds",)

    def __init__(self, bounds: Sequence[Any]) -> None:
        self.bounds = bounds


class _Contents(Value):
    __slots__ = ("elements_",)

    def __init__(self, items: Iterable[Value], exact: bool) -> None:
        self.elements_ = tuple.__new__(Elements, (tuple(items), exact))  # twice as quick as calling the class

    def parts(self) -> Iterable[Value]:
        return self.elements_.items


class Container(Obj):
    __slots__ = ("kind",)

    def __init__(self, m: Machine, kind: str) -> None:
        super().__init__(m.path)
        self.kind = kind

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if isinstance(other, Const) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        is_abstract = name.startswith(("typing.", "collections."))
        return m.logic.atom() if is_abstract else certainty(name == f"builtins.{self.kind}")


class Seq(Container):
    __slots__ = ("is_comprehended",)

    def __init__(self, m: Machine, kind: str, items: Sequence[Value], exact: bool = True) -> None:
        Obj.__init__(self, m.path)
        self.kind, self.is_comprehended = kind, False
        self.cells[_CONTENTS] = _Contents(map(m.identified, items), exact)

    def elements(self, m: Machine) -> Elements:
        contents = self.cells[_CONTENTS]
        assert type(contents) is _Contents
        return contents.elements_

    def _hold(self, m: Machine, items: Sequence[Value], exact: bool) -> None:
        if not exact and len(items) > MAX_SAMPLES:
            m.escape(*items[MAX_SAMPLES:])
            items = [*items[: MAX_SAMPLES - 1], UNKNOWN]
        m.overwrite(self, _CONTENTS, _Contents(items, exact))
        self.is_comprehended = False

    def extend(self, m: Machine, more: Elements) -> None:
        items, exact = self.elements(m)
        if m.logic.implies(self.born, m.path):
            self._hold(m, [*items, *more.items], exact and more.exact and not m.loop_depth)
        else:
            self._hold(m, [*items, *(m.either(m.path, item, UNKNOWN) for item in more.items)], False)

    def forget(self, m: Machine) -> None:
        items, exact = self.elements(m)
        if self.kind != "tuple" and (exact or any(map(is_none, items))):
            self._hold(m, [UNKNOWN if isinstance(item, Const) else item for item in items], False)

    def truth(self, m: Machine) -> Guard:
        items, exact = self.elements(m)
        return certainty(items) if exact else m.logic.atom()

    def contains(self, m: Machine, value: Value) -> Guard:
        items, exact = self.elements(m)
        if not exact or len(items) > MAX_SAMPLES:
            return m.logic.atom()
        return m.logic.any_of(*(compare(m, value, "==", item) for item in items))

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        items, exact = self.elements(m)
        index = m.constant(key)
        if exact and isinstance(index, int) and -len(items) <= index < len(items):
            return items[index]
        if exact and isinstance(key, Slice) and all(isinstance(bound, int | None) for bound in key.bounds):
            return UNKNOWN if key.bounds[2] == 0 else Seq(m, self.kind, items[slice(*key.bounds)])
        if not exact and self.is_comprehended and len(items) == 1:  # one expression gave them all
            return Seq(m, self.kind, items, exact=False) if isinstance(key, Slice) else items[0]
        m.escape(*items)
        return UNKNOWN

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        items, exact = self.elements(m)
        index = m.constant(key)
        if exact and isinstance(index, int) and -len(items) <= index < len(items):
            changed = list(items)
            if value is not ABSENT:
                changed[index] = m.either(m.path, value, items[index])
            elif exact := m.logic.implies(self.born, m.path):  # `del`
                del changed[index]
            self._hold(m, changed, exact)
        else:
            m.escape(value, *items)
            self._hold(m, [UNKNOWN], False)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        own = self.elements(m)
        if operator == "*" and isinstance(other, Const | Symbol):
            return Seq(m, self.kind, own.items, exact=False)
        if operator != "+" or not isinstance(other, Seq | Symbol):
            return None
        first, second = (other.elements(m), own) if reflected else (own, other.elements(m))
        items = [*first.items, *second.items]
        return Seq(m, self.kind, items, first.exact and second.exact) if len(items) <= 4 * MAX_SAMPLES else UNKNOWN

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in ("append", "add"):
            self.extend(m, Elements([m.identified(call.argument(0, default=UNKNOWN))], exact=name == "append"))
        elif name == "extend":
            self.extend(m, elements_of(m, call.argument(0, default=UNKNOWN)))
        elif name == "insert":
            self.extend(m, Elements([m.identified(call.argument(1, default=UNKNOWN))], exact=False))
        elif name == "copy":
            return Seq(m, self.kind, *self.elements(m))
        elif name not in ("index", "count"):
            self.set_item(m, UNKNOWN, Seq(m, "tuple", call.values()))
        return UNKNOWN


def elements_of(m: Machine, value: Value) -> Elements:
    """Alternatives of one length are merged position by position."""
    value = m.narrow(value)
    if not isinstance(value, Choice):
        return value.elements(m)
    found = []
    for guard, option in value.alternatives:
        with m.assuming(guard):  # to start on a loader or a generator has effects
            found.append((guard, option.elements(m)))
    lengths = {len(elements.items) for _, elements in found if elements.exact}
    if len(lengths) == 1 and all(elements.exact for _, elements in found):
        merged = [m.choose((guard, elements.items[i]) for guard, elements in found) for i in range(lengths.pop())]
        return Elements(merged, exact=True)
    longest = max(len(elements.items) for _, elements in found)
    samples = [
        m.choose((guard, elements.items[i] if i < len(elements.items) else UNKNOWN) for guard, elements in found)
        for i in range(longest)
    ]
    return Elements(samples, exact=False)


def exhaust(m: Machine, iterable: Value, site: Site) -> None:
    """Notes that an iterator has been run to its end. Its elements stay known."""
    for guard, option in m.alternatives(iterable):
        if isinstance(option, Seq) and option.kind in ("iterator", "generator"):
            with m.assuming(guard):
                m.write(option, _Cell.EXHAUSTED, Exhausted(site))


def exhaustion(value: Value) -> Value:
    return value.cell(_Cell.EXHAUSTED) if isinstance(value, Seq) else UNKNOWN
