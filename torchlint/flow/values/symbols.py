"""Unknown values with identity, whose answers stay consistent: `n > 1` rules out `n == 1`."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard, Logic
from torchlint.flow.values.base import (
    UNKNOWN,
    Const,
    Elements,
    Obj,
    Supply,
    Unknown,
    Value,
    absent_key,
    certainty,
    holds,
    serials,
)
from torchlint.flow.values.facts import MADE_BY, MINIMUM, Fact

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.machine import Machine

_ABOUT_THE_VALUE = ("truth", "==", "<", ">")
_MAX_RELATED = 12
_OTHER = object()


class Symbol(Obj):
    """A value that isn't known but stays the same, so that two tests of it or of its attributes agree."""

    __slots__ = ("answers", "excluded", "facts", "parent")

    def __init__(self, parent: Symbol | None = None) -> None:
        self.born, self.cells, self.serial = ALWAYS, {}, next(serials)  # no value is made more often
        self.age = parent.age if parent else self.serial
        self.parent = parent  # what this is an attribute or an item of
        self.excluded: tuple[object, ...] = ()  # constants that it can't be
        self.answers: dict[tuple[str, object], Guard] = {}
        self.facts: dict[Fact[Any], object] = {}

    def identity(self) -> Hashable:
        """Symbols about which nothing has been learnt aren't worth telling apart."""
        is_blank = type(self) is Symbol and not (self.cells or self.parent or self.excluded)
        if is_blank and not (self.facts and any(fact.survives_joins for fact in self.facts)):
            return Unknown
        return id(self)

    def merged_with(self, other: Value) -> Value:
        return self if other is self else UNKNOWN

    def unset(self, key: Hashable) -> Value:
        if type(key) is not str and isinstance(key, Enum):
            return UNKNOWN
        part = self.cells[key] = Symbol(self)
        return part

    def ask(self, m: Machine, question: str, subject: object = None) -> Guard:
        """The guard under which a yes-or-no question about this value is answered yes."""
        return self.answers.get((question, subject)) or _answer(m.logic, self, question, subject)

    def attribute(self, m: Machine, name: str) -> Value:
        return m.library.unknowns.attribute(m, self, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        m.library.unknowns.changed(m, self, name, value)
        m.write(self, name, value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return self.ask(m, "has attribute", name)

    def call(self, m: Machine, call: Call) -> Value:
        return m.library.unknowns.method(m, self, "__call__", call) or super().call(m, call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if result := m.library.unknowns.method(m, self, name, call):
            return result
        key = call.argument(0)
        if name in ("get", "pop") and isinstance(key, Const) and isinstance(key.value, str):
            missing = call.argument(1, default=absent_key(key, call.site, Supply.OUTSIDE))
            return m.either(self.contains(m, key), self.item(m, key, call.site), missing)
        m.unseen_calls += 1
        m.escape(*call.values())
        if name not in ("items", "keys", "values", "copy"):
            self.forget(m)
        return UNKNOWN

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return m.library.unknowns.item(m, self, key, site)

    def part(self, key: Value) -> Value:
        return self.cell(("item", key.value)) if isinstance(key, Const) else Symbol(self)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        return m.library.unknowns.operation(m, self, operator, other, site, reflected)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self._drop_changeable_facts()
        m.library.unknowns.changed(m, self, "__setitem__", value)
        if isinstance(key, Const):
            m.write(self, ("item", key.value), value)
            return
        m.escape(value)
        for cell, old in list(self.cells.items()):  # it may be any of the entries
            if isinstance(cell, tuple) and cell[0] == "item" and type(old) is not Symbol:
                m.write(self, cell, Symbol())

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
        if self.cells:
            self.forget_placeholders(m)
        if self.facts:
            self._drop_changeable_facts()
        m.library.unknowns.changed(m, self, None, UNKNOWN)

    def _drop_changeable_facts(self) -> None:
        for fact in [each for each in self.facts if each.is_lost_on_change]:
            del self.facts[fact]


def _answer(logic: Logic, symbol: Symbol, question: str, subject: object) -> Guard:
    guard = _relate(logic, symbol, question, subject) if question in _ABOUT_THE_VALUE else logic.atom()
    symbol.answers[question, subject] = guard
    return guard


def _relate(logic: Logic, symbol: Symbol, question: str, subject: object) -> Guard:
    """Tries sample values to see which earlier answers settle the new one, and adds an atom for the rest."""
    earlier = [each for each in symbol.answers if each[0] in _ABOUT_THE_VALUE][-_MAX_RELATED:]
    if not earlier and not symbol.excluded:
        return logic.atom()
    implied = _implications(
        MINIMUM.of(symbol), symbol.excluded, question, subject, *itertools.chain.from_iterable(earlier)
    )
    if isinstance(implied, bool):
        return certainty(implied)
    settled = {True: NEVER, False: NEVER}
    for index, sign, result in implied:
        settled[result] = logic.either(settled[result], sign * symbol.answers[earlier[index]])
    return logic.either(settled[True], logic.both(-settled[False], logic.atom()))


@lru_cache(maxsize=10_000, typed=True)
def _implications(least: int | None, excluded: tuple[object, ...], *asked: Any) -> bool | list[tuple[int, int, bool]]:
    """`asked` has each question before its subject, the new one first.

    Gives its answer if that is certain, or else which earlier one settles it, with 1 for yes or -1 for no, and how.
    """
    samples = _samples(least, excluded, asked[1::2])
    new, *earlier = ([_test(sample, *asked[i : i + 2]) for sample in samples] for i in range(0, len(asked), 2))
    if all(new) or not any(new):
        return new[0]
    found: list[tuple[int, int, bool]] = []
    for index, old in enumerate(earlier):
        for sign in (1, -1):
            implied = {now for before, now in zip(old, new, strict=True) if before == (sign == 1)}
            found += [(index, sign, implied.pop())] if len(implied) == 1 else ()
    return found


def _samples(least: int | None, excluded: tuple[object, ...], subjects: Sequence[object]) -> list[object]:
    numbers = [subject for subject in (*subjects, 0, 1, least) if isinstance(subject, int | float)]
    samples = [*subjects, *(number + step for number in numbers for step in (-2, -1, 0, 1, 2)), None, "", _OTHER]
    if isinstance(least, int):
        return [sample for sample in samples if isinstance(sample, int) and sample >= least]
    return [sample for sample in samples if sample not in excluded]


def _test(sample: object, question: str, subject: object) -> bool:
    return bool(sample) if question == "truth" else holds(sample, question, subject)


def result_of(function: str) -> Symbol:
    """What a library's function gives, where nothing more is known."""
    result = Symbol()
    MADE_BY.learn(result, function)
    return result
