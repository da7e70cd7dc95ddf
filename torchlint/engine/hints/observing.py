"""Watches a run for what its assignments give, and keeps what stands for every execution of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from torchlint.engine.hints.carried import carried_assignments
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Loop, Pass
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.containers import Seq
from torchlint.shapes.values.data import Loader
from torchlint.shapes.values.lists import Run, entries_of
from torchlint.shapes.values.numbers import Number
from torchlint.source import tree
from torchlint.source.parsing import Source

T = TypeVar("T")
Target = tree.Name | tree.Attribute


class Observer(Generic[T]):
    """A function's callers can't all be seen, so what counts is its run as an entry point, with unknown arguments."""

    def __init__(self, source: Source, describe: Callable[[Machine, Value], T | None]) -> None:
        self._source = source
        self._describe = describe
        self._assignments = {each.value: each for each in _assignments(source.module)}
        self._loops = {each.iterable: each for each in source.module.walk() if isinstance(each, tree.For)}
        self._first_only: dict[tree.Node, frozenset[str]] = defaultdict(frozenset)
        self._repeated: set[Loop] = set()
        self._general: dict[Target, list[tuple[T | None, tuple[Pass, ...]]]] = defaultdict(list)
        self.in_calls: dict[Target, list[T]] = defaultdict(list)  # for particular arguments

    def watch(self, m: Machine, node: tree.Expr, value: Value) -> None:
        if loop := self._loops.get(node):
            self._first_only[loop] |= _first_only(m, loop.target, value)
        if node not in self._assignments or m.in_dead_code or m.path == NEVER:
            return
        self._repeated.update(each.loop for each in m.passes if each.number)
        for whole in self._assignments[node].targets:
            for target, part in _unpacked(m, whole, value):
                fact = self._describe(m, part)
                if m.frame.caller is None:
                    self._general[target].append((fact, m.passes))
                elif fact is not None:
                    self.in_calls[target].append(fact)

    def general(self) -> Iterator[tuple[Target, list[T]]]:
        """Each target of which something is known on every execution, with all that it may be."""
        for target, seen in self._general.items():
            facts = [fact for fact, _ in seen if fact is not None]
            loops = {each.loop for _, passes in seen for each in passes} - self._repeated
            if len(facts) == len(seen) and not any(self._may_change(target, loop) for loop in loops):
                yield target, facts

    def _may_change(self, target: Target, loop: Loop) -> bool:
        """In a loop of which only the first pass was seen."""
        node = loop.site.node
        if not isinstance(node, tree.For | tree.While):
            return True
        carried = carried_assignments(self._source, node, self._first_only[node])
        return self._source.statement(target) in carried


def _assignments(node: tree.Node, is_in_a_function: bool = False) -> Iterator[tree.Assign]:
    """Not in a nested function, which is run with the variables of just one call of the function around it."""
    for child in node.children():
        if isinstance(child, tree.Assign):
            yield from [child] if child.annotation is None else []
        elif isinstance(child, tree.FunctionDef):
            yield from [] if is_in_a_function else _assignments(child, True)
        elif not isinstance(child, tree.Expr):
            yield from _assignments(child, is_in_a_function)


def _first_only(m: Machine, target: tree.Expr, iterable: Value) -> set[str]:
    """The variables of a loop that have their own value on the first pass, and not one that stands for all."""
    iterable = m.narrow(iterable)
    iterable = iterable.batches(m) if isinstance(iterable, Loader) else iterable
    names = {each.id for each in target.walk() if isinstance(each, tree.Name)}
    if not isinstance(iterable, Run):
        return names if len(entries_of(m, iterable) or ()) > 1 else set()
    first, *others = iterable.elements(m).items or [UNKNOWN]
    parts = () if others else _unpacked(m, target, first)
    return names - {each.id for each, part in parts if isinstance(each, tree.Name) and not _holds_a_counter(m, part)}


def _holds_a_counter(m: Machine, value: Value) -> bool:
    if isinstance(value, Seq):
        return any(_holds_a_counter(m, each) for each in value.elements(m).items)
    return isinstance(value, Const | Number)


def _unpacked(m: Machine, target: tree.Expr, value: Value) -> Iterator[tuple[Target, Value]]:
    if isinstance(target, tree.Name | tree.Attribute):
        yield target, value
    elif isinstance(target, tree.Display) and not any(isinstance(each, tree.Starred) for each in target.items):
        value = m.narrow(value)
        items, exact = value.elements(m) if isinstance(value, Seq) else ((), False)
        fits = exact and len(items) == len(target.items)
        for i, each in enumerate(target.items):
            yield from _unpacked(m, each, items[i] if fits else UNKNOWN)
