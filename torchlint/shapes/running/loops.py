"""Loops. A short one is unrolled. After any other, only what its passes agree on is known."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce

from torchlint.flow.execution.targets import assign, run_loop
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Loop
from torchlint.flow.values.base import UNKNOWN, Const, Obj, Value, options, serials
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.knowledge import is_building, knowledge
from torchlint.shapes.running.forgetting import forget_contents
from torchlint.shapes.shape import joined
from torchlint.shapes.sizes import unknown
from torchlint.shapes.values.data import Loader
from torchlint.shapes.values.lists import Run, entries_of
from torchlint.shapes.values.methods import Tensor
from torchlint.shapes.values.modules import Part
from torchlint.shapes.values.numbers import Number, is_scalar
from torchlint.shapes.values.tensors import Case, Shaped
from torchlint.source import tree
from torchlint.source.uses import bindings

_STEPS_FOR_A_PLAIN_LOOP = 600  # one that neither builds a model nor is part of one

Pass = Callable[[], None]
_Cells = dict[tuple[Obj, Hashable], Value | None]


def iterate(m: Machine, target: tree.Expr, iterable: Value, body: Callable[[], None], passes: int = 2) -> Loop:
    def with_item(item: Value, guard: Guard = ALWAYS) -> None:
        before, m.path = m.path, m.logic.both(m.path, guard)
        if m.path != NEVER:
            assign(m, target, m.narrow(item))
            body()
        m.path = m.logic.either(m.path, m.logic.both(before, -guard))

    iterable = m.narrow(iterable)
    iterable = iterable.batches(m) if isinstance(iterable, Loader) else iterable
    entries = entries_of(m, iterable)
    if entries is not None:
        known = [partial(with_item, item, guard) for guard, item in entries]
        later = partial(with_item, _any_of(m, [item for _, item in entries]))
        return run_loop(m, _passes(m, known, later, is_whole=True), exact=True)
    items = elements_of(m, iterable).items
    if isinstance(iterable, Run):
        may_stop_early = any(isinstance(each, tree.Jump | tree.Return) for each in m.statement.node.walk())
        known = [partial(with_item, each) for each in items[: 1 if may_stop_early else None]]
    else:
        known = [partial(with_item, _any_of(m, items))]
    return run_loop(
        m,
        _passes(m, known, partial(with_item, _any_of(m, items[-1:] if isinstance(iterable, Run) else items))),
        exact=True,
    )


def repeat(m: Machine, iteration: Pass) -> Loop:
    return run_loop(m, _passes(m, [iteration], iteration), exact=True)


def _any_of(m: Machine, items: Sequence[Value]) -> Value:
    """What stands for any item of a sequence with these in it."""
    items = [m.narrow(each) for each in items]
    if items and all(map(_is_a_number, items)):
        return Number(unknown())
    if len(items) != 1:
        return UNKNOWN
    [item] = items
    if isinstance(item, Seq) and item.elements(m).exact:
        return Seq(m, item.kind, [_any_of(m, [each]) for each in item.elements(m).items])
    return item if isinstance(item, Shaped | Part) else UNKNOWN


def _passes(m: Machine, known: Sequence[Pass], later: Pass, is_whole: bool = False) -> Iterator[Pass]:
    """`known` are the first passes, or all. `later` stands for any other: it may never run, and reports nothing."""
    if not known:
        return
    state, statement = knowledge(m), m.statement
    mark, start, first_serial = len(m.journal), m.work, next(serials)
    yield known[0]
    allowance = m.frame.step_limit - m.work
    allowance = allowance if state.module_calls or is_building(m) else min(allowance, _STEPS_FOR_A_PLAIN_LOOP)
    if is_whole and (m.work - start) * (len(known) - 1) <= max(allowance, 0):
        yield from known[1:]
        return
    for (owner, key), old in _changed(m, mark, first_serial).items():
        if isinstance(owner, Seq) or (old is not None and not _holds_tensors(m, owner.cells.get(key))):
            _forget(m, owner, key, old)
    mark = len(m.journal)
    try:
        if not is_whole and known[1:]:
            yield partial(_as_the_last_batch, m, known[-1])
        elif m.has_budget:
            yield partial(_quietly, m, later)
        else:
            for name, _ in bindings(statement.node):
                m.bind(name, UNKNOWN)
    finally:
        for (owner, key), old in _changed(m, mark, first_serial).items():
            _widen(m, owner, key, old)


def _holds_tensors(m: Machine, value: Value | None) -> bool:
    items, exact = value.elements(m) if isinstance(value, Seq) and value.kind == "tuple" else ([value], True)
    return exact and all(isinstance(each, Shaped) for each in items)


def _as_the_last_batch(m: Machine, action: Pass) -> None:
    state = knowledge(m)
    outer, state.last_batch = state.last_batch, state.last_batch or m.path
    try:
        action()
    finally:
        state.last_batch = outer


def _quietly(m: Machine, action: Pass) -> None:
    with knowledge(m).temporarily(quietly=True):
        action()


def _changed(m: Machine, mark: int, first_serial: int) -> _Cells:
    """The cells of older objects that have changed, with what they held before."""
    before: _Cells = {}
    for owner, key, old in m.journal[mark:]:
        if owner.age < first_serial:
            before.setdefault((owner, key), old)
    return {(owner, key): old for (owner, key), old in before.items() if not _is_the_same(old, owner.cells.get(key))}


def _is_the_same(old: Value | None, new: Value | None) -> bool:
    if old is new or old is None or new is None:
        return old is new
    return type(old) is not Symbol and old.identity() == new.identity()


def _forget(m: Machine, owner: Obj, key: Hashable, old: Value | None) -> None:
    if isinstance(old, Dict) and not isinstance(owner.cells.get(key), Dict | None):
        forget_contents(m, old)  # the loop walks into it, and what is written there afterwards would be lost
    if isinstance(owner, Seq):
        owner.forget(m)
    elif isinstance(key, str | int | tuple):
        m.overwrite(owner, key, Number(unknown()) if _is_a_number(owner.cell(key)) else Symbol())


def _is_a_number(value: Value) -> bool:
    return is_scalar(value) and all(
        type(each.value) in (int, float) for each in options(value) if isinstance(each, Const)
    )


def _widen(m: Machine, owner: Obj, key: Hashable, old: Value | None) -> None:
    both = [each for value in (old, owner.cells.get(key)) for each in options(value or UNKNOWN)]
    tensors = [each for each in both if isinstance(each, Shaped) and not each.is_array]
    if len(tensors) == len(both):
        shape = reduce(joined, (each.shape(m) for each in tensors))
        m.overwrite(owner, key, Tensor([Case(shape)], tensors[0].history))
    else:
        _forget(m, owner, key, old)
