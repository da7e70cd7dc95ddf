"""The kinds of value that everything else builds on. The defaults in `Value` are what an unknown value does."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.machine import Machine

serials = itertools.count()


class Elements(NamedTuple):
    """What iterating yields: exactly these, or else any number of values of which these are samples."""

    items: Sequence[Value]
    exact: bool


class Value:
    __slots__ = ()

    def identity(self) -> Hashable:
        """Alternatives with the same identity merge."""
        return id(self)

    def merged_with(self, other: Value) -> Value:
        return self

    def attribute(self, m: Machine, name: str) -> Value:
        return UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        m.escape(value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return m.logic.atom()

    def call(self, m: Machine, call: Call) -> Value:
        m.escape(*call.values())
        return UNKNOWN

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return m.call(self.attribute(m, name), call)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return UNKNOWN

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        m.escape(value)

    def contains(self, m: Machine, value: Value) -> Guard:
        return m.logic.atom()

    def elements(self, m: Machine) -> Elements:
        return Elements((), exact=False)

    def truth(self, m: Machine) -> Guard:
        return m.logic.atom()

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        """When `self <operator> other` holds, for `is`, `==`, `<` and `>`. None leaves it to `other`."""
        return None

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        """The result of an arithmetic operator, or of a comparison that gives no bool. None leaves it to `other`."""
        return None

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        return m.library.unknown_context(m, self)

    def is_instance(self, m: Machine, name: str) -> Guard:
        """When this is an instance of the library or builtin class with this dotted name."""
        return m.logic.atom()

    def parts(self) -> Iterable[Value]:
        """The values that code which holds this one can reach."""
        return ()

    def forget(self, m: Machine) -> None:
        """Drops what unseen code could change about this value."""


class Unknown(Value):
    """A value with no identity. Binding it to a name makes it a `Symbol`."""

    __slots__ = ()

    def identity(self) -> Hashable:
        return Unknown

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return Symbol().call_method(m, name, call)


class Absent(Value):
    """What stands in for a key, an argument or an attribute that isn't there."""

    __slots__ = ()


UNKNOWN = Unknown()
ABSENT = Absent()


class Definite(Value):
    """A value that is known to be truthy and not None."""

    __slots__ = ()

    def truth(self, m: Machine) -> Guard:
        return ALWAYS

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if is_none(other) else None


class Choice(Value):
    """Alternatives under guards that exclude each other. `Machine.each` applies an operation to them."""

    __slots__ = ("alternatives",)

    def __init__(self, alternatives: Sequence[tuple[Guard, Value]]) -> None:
        self.alternatives = alternatives

    def parts(self) -> Iterable[Value]:
        return (value for _, value in self.alternatives)


class Supply(Enum):
    """How a constant got into the program."""

    LITERAL = auto()
    PARAMETER = auto()  # the default of a parameter or a field
    DEFAULT = auto()  # that of an option, or what a known dict gives for a key that it lacks
    OUTSIDE = auto()  # it depends on something outside the source, such as the environment
    LAUNCHER = auto()  # the default of an option that some launchers pass


@dataclass(slots=True, eq=False)
class Const(Value):
    value: object
    site: Site | None = None
    supply: Supply = Supply.LITERAL
    why: str = ""
    # Text that was built from None keeps that constant, and the expression that inserted it.
    inserted_none: tuple[Const, Site] | None = None

    @property
    def trace(self) -> Trace:
        return (Note(self.site, self.why or f"`{self.value!r}` comes from here"),) if self.site else ()

    def supplied(self, supply: Supply, why: str, site: Site | None = None) -> Const:
        return Const(self.value, site or self.site, supply, why)

    def identity(self) -> Hashable:
        return type(self.value), self.value, self.supply

    def truth(self, m: Machine) -> Guard:
        return certainty(self.value)

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return certainty(holds(self.value, operator, other.value)) if isinstance(other, Const) else None

    def contains(self, m: Machine, value: Value) -> Guard:
        if isinstance(self.value, str) and isinstance(value, Const) and isinstance(value.value, str):
            return certainty(value.value in self.value)
        return m.logic.atom()

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name.startswith(("numbers.", "typing.", "collections.abc.")):
            return m.logic.atom()
        return certainty(any(name == f"builtins.{kind.__name__}" for kind in type(self.value).__mro__))

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        from torchlint.flow.text import text_method

        return text_method(m, self, name, call) if isinstance(self.value, str) else UNKNOWN


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class Obj(Value):
    """A value with identity. Its cells change only through `Machine.write`."""

    __slots__ = ("age", "born", "cells", "serial")

    def __init__(self, born: Guard = ALWAYS) -> None:
        self.born = born  # the path on which it was made; a write on all of that path replaces the old value
        self.cells: dict[Hashable, Value] = {}
        self.serial = self.age = next(serials)  # what is made on first use has the age of its owner

    def unset(self, key: Hashable) -> Value:
        """What a cell holds before it is first written."""
        return ABSENT

    def cell(self, key: Hashable) -> Value:
        return self.cells.get(key) or self.unset(key)

    def parts(self) -> Iterable[Value]:
        return self.cells.values()

    def forget_placeholders(self, m: Machine) -> None:
        """Unseen code may have filled in what was None."""
        for key, value in list(self.cells.items()):
            if any(is_none(option) for option in options(value)):
                m.write(self, key, m.replace(value, lambda option: UNKNOWN if is_none(option) else option))


class Symbol(Obj):
    """A value that isn't known but stays the same, so that two tests of it or of its attributes agree."""

    __slots__ = ("answers", "excluded", "hints", "parent")

    def __init__(self, parent: Symbol | None = None) -> None:
        super().__init__()
        self.age = parent.age if parent else self.age
        self.parent = parent  # what this is an attribute or an item of
        self.excluded: tuple[object, ...] = ()  # constants that it can't be
        self.answers: dict[tuple[str, object], Guard] = {}
        self.hints: dict[str, object] = {}  # what the library has learnt from its uses

    def identity(self) -> Hashable:
        """Symbols about which nothing has been learnt aren't worth telling apart."""
        is_blank = type(self) is Symbol and not (self.cells or self.parent or self.hints.keys() - {"made by"})
        return Unknown if is_blank and not self.excluded else id(self)

    def merged_with(self, other: Value) -> Value:
        return self if other is self else UNKNOWN

    def unset(self, key: Hashable) -> Value:
        if isinstance(key, Enum):
            return UNKNOWN
        part = self.cells[key] = Symbol(self)
        return part

    def ask(self, m: Machine, question: str, subject: object = None) -> Guard:
        """The guard under which a yes-or-no question about this value is answered yes."""
        from torchlint.flow.questions import answer

        return self.answers.get((question, subject)) or answer(m.logic, self, question, subject)

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "__dict__":
            from torchlint.flow.containers import Dict

            view = Dict(m, {key: value for key, value in self.cells.items() if isinstance(key, str)}, is_open=True)
            self.forget(m)  # writes through the view aren't followed
            return view
        return m.library.unknown_attribute(m, self, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        m.library.unknown_changed(m, self, name)
        m.write(self, name, value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return self.ask(m, "has attribute", name)

    def call(self, m: Machine, call: Call) -> Value:
        return m.library.unknown_method(m, self, "__call__", call) or super().call(m, call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if result := m.library.unknown_method(m, self, name, call):
            return result
        key = call.argument(0)
        if name in ("get", "pop") and isinstance(key, Const) and isinstance(key.value, str):
            missing = call.argument(1, default=absent_key(key, call.site, Supply.OUTSIDE))
            return m.either(self.contains(m, key), self.item(m, key, call.site), missing)
        m.escape(*call.values())
        if name not in ("items", "keys", "values", "copy"):
            self.forget(m)
        return UNKNOWN

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return self.cell(("item", key.value)) if isinstance(key, Const) else Symbol(self)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        m.library.unknown_changed(m, self, "__setitem__")
        if isinstance(key, Const):
            m.write(self, ("item", key.value), value)
        else:
            m.escape(value)

    def contains(self, m: Machine, value: Value) -> Guard:
        if not isinstance(value, Const):
            return m.logic.atom()
        is_stored = not isinstance(self.cells.get(("item", value.value), self), Symbol)
        return ALWAYS if is_stored else self.ask(m, "contains", value.value)

    def elements(self, m: Machine) -> Elements:
        return Elements((Symbol(self),), exact=False)

    def truth(self, m: Machine) -> Guard:
        return self.ask(m, "truth")

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, Const):
            return self.ask(m, "==" if operator == "is" else operator, other.value)
        if other is self:
            return certainty(operator in ("is", "=="))
        return self.ask(m, f"{operator} object", other.serial) if isinstance(other, Symbol) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        return self.ask(m, "is instance", name)

    def forget(self, m: Machine) -> None:
        self.forget_placeholders(m)
        m.library.unknown_changed(m, self, None)


def absent_key(key: Const, site: Site, supply: Supply) -> Const:
    return Const(None, site, supply, f"gives None when {key.value!r} is missing")


def options(value: Value) -> Iterable[Value]:
    """Every alternative, whatever its guard."""
    return value.parts() if isinstance(value, Choice) else (value,)


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def certainty(answer: object) -> Guard:
    return ALWAYS if answer else NEVER


def holds(left: object, operator: str, right: object) -> bool:
    if operator == "is":
        return type(left) is type(right) and left == right
    if operator == "==":
        return left == right
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return isinstance(left, str) and isinstance(right, str) and (left < right if operator == "<" else left > right)
    return left < right if operator == "<" else left > right
