"""Assigns to targets, once or for each element of an iterable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from torchlint.flow.logic import NEVER
from torchlint.flow.scopes import Loop, Pass
from torchlint.flow.values.base import UNKNOWN, Const, Value, options
from torchlint.flow.values.containers import MAX_SAMPLES, Seq, elements_of, exhaust
from torchlint.flow.values.facts import IS_ELEMENT
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_MAX_REPEATED_DEPTH = 2
_MAX_UNROLLED_CONSTANTS = 4


def assign(m: Machine, target: tree.Expr, value: Value) -> None:
    if type(target) is tree.Name:
        m.bind(target.id, value)
    elif type(target) is tree.Display:
        _unpack(m, target.items, value)
    elif isinstance(target, (tree.Attribute, tree.Subscript)):
        owners, value = m.evaluate(target.value), m.identified(value)
        key = m.evaluate(target.index) if isinstance(target, tree.Subscript) else UNKNOWN
        for guard, owner in m.alternatives(owners):
            with m.assuming(guard):
                if isinstance(target, tree.Attribute):
                    owner.set_attribute(m, target.name, value)
                else:
                    owner.set_item(m, key, value)


def _unpack(m: Machine, targets: list[tree.Expr], value: Value) -> None:
    star = next((i for i, target in enumerate(targets) if isinstance(target, tree.Starred)), None)

    def parts(option: Value) -> Value:
        if type(option) is not Symbol or star not in (None, len(targets) - 1) or star == 0:
            return option.unpacked(m, len(targets), star)
        return Seq(m, "tuple", [option.item(m, Const(i), m.site(target)) for i, target in enumerate(targets)])

    items, exact = elements_of(m, m.replace(value, parts))
    items = list(items)
    if exact and star is not None and len(items) >= len(targets) - 1:
        end = len(items) - (len(targets) - star - 1)
        is_counted = all(type(each) is not Symbol for each in options(value))
        items[star:end] = [Seq(m, "list", items[star:end]) if is_counted else UNKNOWN]
    if len(items) == len(targets) == 1 and star is None:
        exact = True
    if not exact or len(items) != len(targets):
        m.escape(*items)
        items = [UNKNOWN] * len(targets)
    for target, item in zip(targets, items, strict=True):
        assign(m, target.value if isinstance(target, tree.Starred) else target, item)


def iterate(m: Machine, target: tree.Expr, iterable: Value, body: Callable[[], None], passes: int = 2) -> Loop:
    """Unrolls a short literal sequence. Any other is taken to run, once for each of its sample elements."""
    items, exact = elements_of(m, iterable)
    if isinstance(iterable, Seq) and iterable.kind == "range" and repetitions(m, passes) == 1:
        items = [_without_count(m, item) for item in items[-1:]]
    only_constants = all(isinstance(item, Const) for item in items)
    is_cut_short = exact and len(items) > 1 and not m.has_budget
    if len(items) > (1 if not m.has_budget else _MAX_UNROLLED_CONSTANTS if only_constants else MAX_SAMPLES):
        m.escape(*items)
        items, exact = [], False
    if not exact and len(items) < 2:
        items = (list(items) or [UNKNOWN]) * repetitions(m, passes)
    if not exact and passes > 1:
        items = [_as_element(m, item) for item in items]

    def step(item: Value) -> Callable[[], None]:
        def run() -> None:
            assign(m, target, item)
            body()

        return run

    site = m.statement
    loop = run_loop(m, [step(item) for item in items], exact, is_cut_short)
    if loop.broken == NEVER:
        exhaust(m, iterable, site)
    return loop


def _as_element(m: Machine, item: Value) -> Value:
    """Marks an unknown item, or those that `enumerate` or `zip` have put in a tuple."""
    item = m.identified(item)
    for option in options(item):
        for each in option.elements(m).items if isinstance(option, Seq) and option.kind == "tuple" else [option]:
            if type(each) is Symbol:
                IS_ELEMENT.learn(each)
    return item


def _without_count(m: Machine, item: Value) -> Value:
    """A single pass stands for the first as well as the later ones."""
    return Seq(m, "tuple", [UNKNOWN, *item.elements(m).items[1:]]) if isinstance(item, Seq) else UNKNOWN


def repetitions(m: Machine, passes: int) -> int:
    """A second pass shows what one iteration leaves for the next."""
    is_building = m.frame.function is not None and m.frame.function.syntax.name == "__init__"
    return passes if not is_building and m.loop_depth < _MAX_REPEATED_DEPTH and m.has_budget else 1


def run_loop(m: Machine, iterations: Iterable[Callable[[], None]], exact: bool, is_cut_short: bool = False) -> Loop:
    """Leaves the path on which the loop ran out. The paths that broke out of it are in the result."""
    loop, outer = Loop(m.statement, exact, m.logic.atom_count, is_cut_short), m.passes
    m.frame.loops.append(loop)
    m.loop_depth += not exact
    for number, iteration in enumerate(iterations):
        if m.path == NEVER:
            break
        m.passes = (*outer, Pass(loop, number))
        iteration()
        m.path, loop.continued = m.logic.either(m.path, loop.continued), NEVER
    m.passes = outer
    m.loop_depth -= not exact
    m.frame.loops.pop()
    return loop
