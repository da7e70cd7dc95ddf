"""The kinds of value that everything else builds on. The defaults in `Value` are what an unknown value does."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from operator import itemgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.machine import Machine
    from torchlint.flow.values.facts import Fact

serials = itertools.count()

_VALUE = itemgetter(1)


class Elements(NamedTuple):
    """What iterating yields: exactly these, or else any number of values of which these are samples."""

    items: Sequence[Value]
    exact: bool


class Value:
    __slots__ = ()

    facts: Mapping[Fact[Any], object] = MappingProxyType({})  # only a symbol has any
    is_updated_in_kind = False  # what is known of it also holds after arithmetic with it, as for a tensor
    is_a_definition = False  # a function or a class of the project
    is_deferred = False  # a name has it in place of what `load` gives

    def identity(self) -> Hashable:
        """Alternatives with the same identity merge."""
        return id(self)

    def merged_with(self, other: Value) -> Value:
        return self

    def load(self, m: Machine) -> Value:
        return self

    def attribute(self, m: Machine, name: str) -> Value:
        return UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        m.escape(value)

    def type_of(self, m: Machine) -> Value:
        return UNKNOWN

    def as_text(self) -> Value:
        return UNKNOWN

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return m.logic.atom()

    def call(self, m: Machine, call: Call) -> Value:
        m.unseen_calls += 1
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

    def unpacked(self, m: Machine, count: int, starred: int | None) -> Value:
        """What stands for it where it is assigned to so many targets, which may tell its length."""
        return self

    def truth(self, m: Machine) -> Guard:
        return m.logic.atom()

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        """When `self <operator> other` holds, for `is`, `==`, `<` and `>`. None leaves it to `other`."""
        return None

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        """The result of an arithmetic operator, or of a comparison that gives no bool. None leaves it to `other`."""
        return None

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        return m.library.project_code.unknown_context(m, self, site)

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

    def attribute(self, m: Machine, name: str) -> Value:
        return m.identified(self).attribute(m, name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return m.identified(self).call_method(m, name, call)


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
        return map(_VALUE, self.alternatives)


class Supply(Enum):
    """How a constant got into the program."""

    __hash__ = object.__hash__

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
            if (
                value.value is None
                if type(value) is Const
                else type(value) is Choice and any(map(is_none, options(value)))
            ):
                m.write(self, key, m.replace(value, lambda option: UNKNOWN if is_none(option) else option))


def absent_key(key: Const, site: Site, supply: Supply) -> Const:
    return Const(None, site, supply, f"gives None when {key.value!r} is missing")


def options(value: Value) -> Iterable[Value]:
    """Every alternative, whatever its guard."""
    return map(_VALUE, value.alternatives) if type(value) is Choice else (value,)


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


def is_placeholder(value: Value) -> bool:
    """A literal None, which stands where other code will put something."""
    return any(is_none(each) and isinstance(each, Const) and each.supply is Supply.LITERAL for each in options(value))
