"""Which statements ran. A run records only the lines that lead to torch, as tracing the rest would slow it down."""

from __future__ import annotations

from collections.abc import Iterable

from torchlint.flow.events import Site
from torchlint.source import tree

_LEAVING = (tree.Return, tree.Raise, tree.Jump)


class Coverage:
    def __init__(self, seen: Iterable[Site], stopped_in: Iterable[Site]) -> None:
        """`stopped_in` has the statements that an error, an exit or a hang was in."""
        self._stops = _with_those_around(stopped_in)
        self._entered = _with_those_around(seen) | self._stops

    def has_run(self, site: Site) -> bool:
        """Control passes through a block in order, so a statement ran if a later one did, or the one before it."""
        statement = site.source.statement(site.node)
        block = site.source.block(statement)
        index = block.index(statement)
        if not self._entered.isdisjoint(block[index:]):
            return True
        for earlier in reversed(block[:index]):
            if earlier in self._stops or _may_leave(earlier):
                return False
            if earlier in self._entered:
                return True
        around = site.source.parents.get(statement)
        return isinstance(around, tree.With) and self.has_run(site.at(around))


def _with_those_around(sites: Iterable[Site]) -> set[tree.Node]:
    return {node for site in sites for node in site.source.ancestors(site.node)}


def _may_leave(statement: tree.Stmt) -> bool:
    is_definition = isinstance(statement, tree.FunctionDef | tree.ClassDef)
    return not is_definition and any(isinstance(node, _LEAVING) for node in statement.walk())
