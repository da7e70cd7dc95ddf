"""Executes the statements that branch, loop and jump. Every branch runs, each on its own path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchlint.flow.execution.expressions import condition
from torchlint.flow.execution.targets import assign, iterate, repetitions, run_loop
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard
from torchlint.flow.scopes import Loop
from torchlint.flow.values.base import NONE, UNKNOWN, Value, is_none, options
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.generators import GeneratorContext
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_ONLY_REPORT = ("print", "debug", "info", "warn", "warning")
_EXPECTS_AN_ERROR = ("raises", "assertRaises", "assertRaisesRegex")


def _branch(m: Machine, body: Sequence[tree.Stmt], before: Guard, guard: Guard) -> Guard:
    """Runs a block where `guard` holds, and returns the path that reaches its end."""
    m.path = m.logic.both(before, guard)
    if body:
        m.execute(body)
    return m.path


def _if(m: Machine, node: tree.If) -> None:
    test = condition(m, node.test)
    before = m.path
    after_body = _branch(m, node.body, before, test)
    if (tested := _none_that_may_end_the_program(m, node)) and any(map(is_none, options(m.evaluate(tested)))):
        assign(m, tested, UNKNOWN)
    m.path = m.logic.either(after_body, _branch(m, node.orelse, before, -test))


def _none_that_may_end_the_program(m: Machine, node: tree.If) -> tree.Expr | None:
    """In `if x is None: die(...)`, an unseen call may never return."""
    if type(node.body[-1]) is not tree.ExprStmt:
        return None
    match node.test, node.body[-1]:
        case (
            tree.Compare([tested, tree.Constant(None)], ["is" | "=="]) | tree.Unary("not", tested),
            tree.ExprStmt(tree.Call(tree.Name(name) | tree.Attribute(_, name)) as call),
        ) if m.path != NEVER and name not in _ONLY_REPORT and call not in m.project_calls:
            is_variable = all(isinstance(each, tree.Name | tree.Attribute) for each in tested.walk())
            return tested if is_variable else None
    return None


def _match(m: Machine, node: tree.Match) -> None:
    subject = m.identified(m.evaluate(node.subject))
    unmatched, after = m.path, NEVER
    for case in node.cases:
        m.path = unmatched
        if case.literals is not None:
            matches = m.logic.any_of(*(compare(m, subject, "==", m.evaluate(each)) for each in case.literals))
        else:
            matches = ALWAYS if case.matches_anything else m.logic.atom()
        for name in case.names:
            m.escape(subject)
            if name.id in m.frame.scope.cells or not m.frame.scope.owner_of(name.id):
                m.bind(name.id, UNKNOWN)
        if case.guard:
            matches = m.logic.both(matches, condition(m, case.guard))
        after = m.logic.either(after, _branch(m, case.body, unmatched, matches))
        unmatched = m.logic.both(unmatched, -matches)
    m.path = m.logic.either(after, unmatched)


def _leave_loop(m: Machine, loop: Loop, orelse: Sequence[tree.Stmt]) -> None:
    m.execute(orelse)
    m.path = m.logic.either(m.path, loop.broken)


def for_loop(m: Machine, node: tree.For, iterate: Callable[..., Loop] = iterate) -> None:
    iterable, before = m.evaluate(node.iterable), m.path
    loop = iterate(m, node.target, iterable, lambda: m.execute(node.body))
    if m.path == loop.broken == NEVER:
        m.path = m.logic.both(before, m.logic.atom())  # the body always returns, so the rest is for an empty iterable
    _leave_loop(m, loop, node.orelse)


def _repeat(m: Machine, iteration: Callable[[], None]) -> Loop:
    return run_loop(m, [iteration] * repetitions(m, 2), exact=False)


def while_loop(m: Machine, node: tree.While, repeat: Callable[[Machine, Callable[[], None]], Loop] = _repeat) -> None:
    ended = NEVER

    def iteration() -> None:
        nonlocal ended
        m.frame.statement = node
        earlier_atoms = m.logic.atom_count
        test = condition(m, node.test)
        if m.logic.is_new(test, earlier_atoms):  # nothing is known about it: like a `for`, it is taken to run
            test = ALWAYS
        ended = m.logic.either(ended, m.logic.both(m.path, -test))
        _branch(m, node.body, m.path, test)

    loop = repeat(m, iteration)
    is_endless = isinstance(node.test, tree.Constant) and bool(node.test.value) and loop.broken != NEVER
    m.path = NEVER if is_endless else m.logic.either(m.path, ended)
    _leave_loop(m, loop, node.orelse)


def _jump(m: Machine, node: tree.Jump) -> None:
    if m.frame.loops:
        loop = m.frame.loops[-1]
        if node.keyword == "break":
            loop.broken = m.logic.either(loop.broken, m.path)
        else:
            loop.continued = m.logic.either(loop.continued, m.path)
        m.path = NEVER


def _return(m: Machine, node: tree.Return) -> None:
    value = m.evaluate(node.value) if node.value else NONE
    if m.path != NEVER:
        m.frame.returns.append((m.path, value))
    m.path = NEVER


def _raise(m: Machine, node: tree.Raise) -> None:
    m.abort()


def _assert(m: Machine, node: tree.Assert) -> None:
    with m.assuming(-condition(m, node.test)):
        m.abort()


def _with(m: Machine, node: tree.With) -> None:
    handlers = m.handlers
    _enter(m, node.items, node.body)
    m.handlers = handlers


def _enter(m: Machine, items: Sequence[tree.WithItem], body: Sequence[tree.Stmt]) -> None:
    if not items:
        return m.execute(body)
    item = items[0]

    def block(value: Value) -> None:
        if item.target:
            assign(m, item.target, value)
        match item.manager:
            case tree.Call(tree.Attribute(_, name) | tree.Name(name)) if (
                name in _EXPECTS_AN_ERROR and item.manager not in m.project_calls
            ):
                m.handlers = (*m.handlers, m.site(item))
        _enter(m, items[1:], body)

    manager = m.evaluate(item.manager)
    if not (isinstance(manager, GeneratorContext) and manager.around(m, block)):
        m.escape(*(each for each in options(manager) if isinstance(each, GeneratorContext)))
        with manager.enter(m, m.site(item)) as value:
            block(value)
    return None


def _try(m: Machine, node: tree.Try) -> None:
    """The body runs to its end, or else a handler runs in its place."""
    logic, before, handlers = m.logic, m.path, m.handlers
    succeeds = logic.atom(Atom.USUAL) if node.handlers else ALWAYS
    m.handlers = (*handlers, *map(m.site, node.handlers))
    _branch(m, node.body, before, succeeds)
    m.handlers = handlers
    failed = logic.both(before, -succeeds)  # what the body raises stays excluded: a handler stands for it
    m.execute(node.orelse)
    after = m.path
    for handler in node.handlers:
        caught = ALWAYS if handler is node.handlers[-1] else logic.atom(Atom.USUAL)
        m.path = logic.both(failed, caught)
        if handler.target:
            assign(m, handler.target, UNKNOWN)
        after = logic.either(after, _branch(m, handler.body, failed, caught))
        failed = logic.both(failed, -caught)
    m.path = logic.both(after, _branch(m, node.finalbody, before, ALWAYS)) if node.finalbody else after


EXECUTORS: dict[type, Callable[[Machine, Any], None]] = {
    tree.If: _if,
    tree.Match: _match,
    tree.For: for_loop,
    tree.While: while_loop,
    tree.Jump: _jump,
    tree.Return: _return,
    tree.Raise: _raise,
    tree.Assert: _assert,
    tree.With: _with,
    tree.Try: _try,
}
