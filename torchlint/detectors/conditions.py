"""The tests that decide whether a statement runs, read from the syntax. The flow computes no numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.core.timeline import Action
from torchlint.source import tree
from torchlint.source.references import dotted_names, visible_bindings

_MAX_ALIASES = 2
_EXITS = ("sys.exit", "os._exit", "builtins.exit", "builtins.quit")


class Test(NamedTuple):
    """A condition without `and`, `or` and `not`, and the answer that leads to the statement."""

    site: Site
    answer: bool


def tests_for(action: Action) -> list[Test]:
    """Those in the innermost loop around the action, also in the functions through which that loop calls it."""
    loop = action.passes[-1].loop.site.node if action.passes else None
    found: list[Test] = []
    for site in (action.site, *reversed(action.scene.callers)):
        for child, parent in pairwise(site.source.ancestors(site.node)):
            if isinstance(child, tree.Stmt):
                found += _passed_on_the_way_to(site.at(child))
            if parent is loop:
                return found
            if isinstance(parent, tree.FunctionDef):
                break
    return found


def _passed_on_the_way_to(statement: Site) -> Iterator[Test]:
    """The test around a statement, and those before it in its block that jump past it."""
    source, node = statement
    assert isinstance(node, tree.Stmt)
    parent = source.parents[node]
    if isinstance(parent, tree.If) and not _ends_the_run(
        statement, parent.orelse if node in parent.body else parent.body
    ):
        yield from _parts(statement.at(parent.test), node in parent.body)
    for earlier in takewhile(lambda each: each is not node, source.block(node)):
        if isinstance(earlier, tree.If) and isinstance(earlier.body[-1], tree.Jump | tree.Return):
            yield from _parts(statement.at(earlier.test), False)


def _ends_the_run(near: Site, block: Sequence[tree.Stmt], follows_calls: bool = True) -> bool:
    match block:
        case [*_, tree.Raise()]:
            return True
        case [*_, tree.ExprStmt(tree.Call(function))]:
            match [*visible_bindings(near.source, function)] if isinstance(function, tree.Name) else ():
                case [tree.FunctionDef(body=body)] if follows_calls:
                    return _ends_the_run(near, body, follows_calls=False)
            return any(each in _EXITS for each in dotted_names(near.source, function))
    return False


def _parts(test: Site, answer: bool) -> Iterator[Test]:
    match (test := assigned_expression(test)).node:
        case tree.Unary("not", operand):
            yield from _parts(test.at(operand), not answer)
        case tree.BoolOp(left, _, right):
            yield from _parts(test.at(left), answer)
            yield from _parts(test.at(right), answer)
        case _:
            yield Test(test, answer)


def assigned_expression(site: Site) -> Site:
    """For a variable that is assigned only once, what it stands for."""
    for _ in range(_MAX_ALIASES):
        match visible_bindings(site.source, site.node) if isinstance(site.node, tree.Name) else ():
            case [tree.Assign([tree.Name()], _, tree.Expr() as value)] if value.end <= site.node.start:
                site = site.at(value)
    return site
