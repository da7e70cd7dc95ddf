"""Numbers that aren't known, and the settings that they come from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from enum import Enum
from typing import Any

from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import (
    UNKNOWN,
    Choice,
    Const,
    Elements,
    Unknown,
    Value,
    certainty,
    holds,
    is_none,
    options,
)
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.facts import TYPE, Fact, Flag
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes import sizes
from torchlint.shapes.knowledge import is_building, knowledge, new_fit
from torchlint.shapes.sizes import Polynomial, Size, Variable, is_never_zero, is_settled, sign, solved, unknown
from torchlint.source import tree

AS_SIZE = Fact[Size](survives_joins=False)
IS_SCALAR = Flag(survives_joins=False)
_IS_FROM_UNSEEN_CODE = Flag(survives_joins=False)

_MAX_EXPONENT = 64
_MAX_OWN_COUNT = 4
_ON_CONSTANTS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip


class Number(Symbol):
    """The result of arithmetic. Unless it `IS_SCALAR`, it may as well be a tensor, a list or a string."""

    __slots__ = ("size",)

    def __init__(self, size: Size, is_scalar: bool = True) -> None:
        super().__init__()
        self.size = size
        self.excluded = (None,)
        IS_SCALAR.learn(self, is_scalar)

    def identity(self) -> Hashable:
        return Number, self.size

    def merged_with(self, other: Value) -> Value:
        return self

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if is_none(other):
            return NEVER
        return _compared(m, self.size - size_of(m, other), operator) if _is_comparable(other, operator) else None

    def truth(self, m: Machine) -> Guard:
        return -_compared(m, self.size, "==")


class Setting(Symbol):
    """An argument of a constructor that is run with no caller, or a part of one."""

    __slots__ = ("length", "name", "usual")

    def __init__(self, name: str, usual: object = None) -> None:
        """`usual` is its default, if that is a number, or the length of a list that is."""
        super().__init__()
        self.name = name
        self.usual = usual
        self.length: int | None = None
        AS_SIZE.learn(self, unknown(Variable(name, "setting")))

    def unset(self, key: Hashable) -> Value:
        if isinstance(key, Enum):
            return UNKNOWN
        part = self.cells[key] = Setting(f"{self.name}[{key[1]!r}]" if isinstance(key, tuple) else f"{self.name}.{key}")
        part.age = self.age
        return part

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if _is_comparable(other, operator):
            return _compared(m, size_of(m, self) - size_of(m, other), operator)
        return super().compare(m, operator, other)

    def truth(self, m: Machine) -> Guard:
        size = new_fit(m).size(size_of(m, self))
        return certainty(self.length or size) if self.length or isinstance(size, int) else super().truth(m)

    def elements(self, m: Machine) -> Elements:
        """A list of sizes is tried at its default's length, or at the trial's."""
        if self.length is None:
            state = knowledge(m)
            if not state.tries_counts:
                return super().elements(m)
            self.length = self.usual if isinstance(self.usual, int) and self.usual else state.trial_count
            state.has_tried_a_count |= self.length != self.usual
            if was_asked := self.answers.get(("truth", None)):
                m.excluded += (-was_asked,)
        return Elements([self.cell(("item", i)) for i in range(self.length)], exact=True)

    def unpacked(self, m: Machine, count: int, starred: int | None) -> Value:
        return Seq(m, "tuple", [self.cell(("item", i)) for i in range(count)]) if starred is None else self

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        if isinstance(key, Slice) or (isinstance(key, Const) and isinstance(key.value, int) and key.value < 0):
            return Seq(m, "list", self.elements(m).items).item(m, key, site)
        return self.part(key)


def _is_comparable(other: Value, operator: str) -> bool:
    is_a_number = isinstance(other, (Number, Setting)) or (isinstance(other, Const) and _is_a_number(other.value))
    return is_a_number and operator != "is"


def _is_a_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < sizes.LARGEST


def _compared(m: Machine, difference: Size, operator: str) -> Guard:
    state, difference = knowledge(m), new_fit(m).size(difference)
    if isinstance(difference, int) or is_never_zero(difference):
        return certainty(holds(difference if isinstance(difference, int) else sign(difference), operator, 0))
    if (key := (operator, difference)) not in state.memo:
        mirrored = state.memo.get(({"<": ">", ">": "<"}.get(operator, operator), -difference))
        guard = state.memo[key] = mirrored or m.logic.atom()
        state.comparisons.append((guard, operator, difference))
        if operator == "==" and not mirrored and (solution := solved(difference)):
            state.define(*solution, guard)
    found: Guard = state.memo[key]
    return found


def as_value(size: Size, is_scalar: bool = True) -> Value:
    return Const(size) if isinstance(size, int) else Number(size, is_scalar)


def may_be_a_number(value: Value) -> bool:
    if type(value) is Choice:
        return all(map(may_be_a_number, options(value)))
    return isinstance(value.value, (int, float)) if type(value) is Const else isinstance(value, (Symbol, Unknown))


def is_scalar(value: Value) -> bool:
    if type(value) is Choice:
        return all(map(is_scalar, options(value)))
    return type(value) is Const or IS_SCALAR.holds(value) or TYPE.of(value) in ("builtins.int", "builtins.float")


def size_of(m: Machine, value: Value, site: Site | None = None) -> Size:
    """An unknown is named after the expression at `site`."""
    value = m.narrow(value)
    if isinstance(value, Const) and isinstance(value.value, (int, float)) and abs(value.value) < sizes.LARGEST:
        return value.value if isinstance(value.value, int) else sizes.constant(value.value)
    if isinstance(value, Number):
        return value.size
    if isinstance(value, Choice):
        return _one_of(m, value, site)
    if (size := AS_SIZE.of(value)) is None:
        size = unknown(Variable(_name(site), "setting" if is_building(m) else "other"))
        if isinstance(value, Symbol):
            AS_SIZE.learn(value, size)
    return size


def _name(site: Site | None) -> str:
    is_plain = site is not None and isinstance(site.node, (tree.Name, tree.Attribute, tree.Subscript))
    return site.text if site and is_plain and "\n" not in site.text else "?"


def _one_of(m: Machine, choice: Choice, site: Site | None) -> Size:
    """One unknown, which has each alternative's size under its guard. Sums of choices would multiply the paths."""
    state = knowledge(m)
    cases = tuple((guard, size_of(m, each, site)) for guard, each in choice.alternatives)
    if cases not in state.memo:
        variable = Variable(_name(site), "setting" if all(is_settled(each) for _, each in cases) else "other")
        state.memo[cases] = unknown(variable)
        for guard, size in cases:
            state.define(variable, size, guard)
    found: Size = state.memo[cases]
    return found


def computed(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    if isinstance(left, Const) and isinstance(right, Const):
        return _of_constants(left.value, operator, right.value, site)
    sides = (site.at(site.node.left), site.at(site.node.right)) if isinstance(site.node, tree.Binary) else (None, None)
    first, second = size_of(m, left, sides[0]), size_of(m, right, sides[1])
    if operator in ("+", "-", "*"):
        size = _ON_CONSTANTS[operator](first, second)
    elif operator == "**" and isinstance(second, int) and 0 <= second <= 3:
        size = sizes.product([first] * second)
    else:
        size = sizes.applied(operator, first, second)
    is_unseen = any(_may_be_from_unseen_code(each) for operand in (left, right) for each in options(operand))
    are_settings = operator not in ("+", "*") and is_settled(first) and is_settled(second) and not is_unseen
    if are_settings or (is_scalar(left) and is_scalar(right)):
        return as_value(size)
    result = Number(size if isinstance(size, Polynomial) else unknown(), False)
    _IS_FROM_UNSEEN_CODE.learn(result, is_unseen)
    return result


def _may_be_from_unseen_code(value: Value) -> bool:
    """Then it may be a tensor, where a constructor's own arguments hardly are."""
    return _IS_FROM_UNSEEN_CODE.holds(value) or not (is_scalar(value) or isinstance(value, (Number, Setting)))


def _of_constants(left: Any, operator: str, right: Any, site: Site) -> Value:
    if operator in _ON_CONSTANTS and (operator not in ("**", "<<") or abs(right) <= _MAX_EXPONENT):
        with suppress(ArithmeticError, TypeError, ValueError):
            if _is_a_number(result := _ON_CONSTANTS[operator](left, right)):
                return Const(result, site)
    return UNKNOWN


def count_of(m: Machine, size: Size, settings: list[Value]) -> int | None:
    """How often a loop runs. Where one setting decides that, it is given its default, or the trial's value."""
    state, size = knowledge(m), new_fit(m).size(size)
    if isinstance(size, int):
        return size
    solution = solved(size - state.trial_count)
    if not solution or not state.tries_counts or state.quiet or not is_building(m) or not is_settled(size):
        return None
    factor, value = solution
    if not isinstance(value, int) or value < 1:
        return None
    usual = next((each.usual for each in settings if isinstance(each, Setting) and AS_SIZE.of(each) == size), None)
    is_usual = isinstance(usual, int) and 0 < usual <= _MAX_OWN_COUNT
    state.define(factor, usual if is_usual else value, ALWAYS)
    state.has_tried_a_count |= not is_usual
    for guard, compared_by, difference in state.comparisons:
        if factor in getattr(difference, "factors", ()) and isinstance(now := new_fit(m).size(difference), int):
            m.excluded += (-guard if holds(now, compared_by, 0) else guard,)
    return count if isinstance(count := new_fit(m).size(size), int) else None
