"""An imported file's tables and objects are built when they are first used, since most of them never are."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from torchlint.flow.scopes import Deferred, Scope
from torchlint.flow.values.base import UNKNOWN, Value, is_placeholder
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_by_name

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_COSTLY = (tree.Call, tree.Display, tree.DictDisplay, tree.Comprehension)


class _Postponed(Deferred):
    __slots__ = ("_value", "expression", "name", "scope")

    def __init__(self, scope: Scope, name: str, expression: tree.Expr) -> None:
        self.scope = scope
        self.name = name
        self.expression = expression
        self._value: Value | None = None

    def load(self, m: Machine) -> Value:
        if self._value is None:
            self._value = UNKNOWN  # for a cycle of imports
            with m.detached(self.scope):
                value = m.identified(m.evaluate(self.expression))
            self._value = Symbol() if m.importer.in_entry_points and is_placeholder(value) else value
        if self.scope.cells[self.name] is self:
            self.scope.cells[self.name] = self._value
        return self._value


def postpone(m: Machine, assignment: tree.Assign) -> bool:
    """Binds a global to a value that is built later, and says whether it could."""
    scope = m.frame.scope
    if scope.source is m.source:
        return False
    if found := _independent_assignments(scope.source, m.library.names.packages()).get(assignment):
        m.bind(found[0], _Postponed(scope, *found))
    return bool(found)


@per_source
def _independent_assignments(source: Source, packages: Collection[str]) -> dict[tree.Stmt, tuple[str, tree.Expr]]:
    """Those that bind a name once, and read neither the file's own names nor a library that has state of its own."""
    bound = bindings_by_name(source, source.module)
    plain_imports = {alias for statement in source.module.body for alias in _plain_aliases(statement, packages)}
    stateful = {name for name, nodes in bound.items() if not plain_imports.issuperset(nodes)}
    found: dict[tree.Stmt, tuple[str, tree.Expr]] = {}
    for statement in source.module.body:
        match statement:
            case tree.Assign([tree.Name(name)], _, value) if isinstance(value, _COSTLY) and len(bound[name]) == 1:
                if stateful.isdisjoint(each.id for each in value.walk() if isinstance(each, tree.Name)):
                    found[statement] = name, value
    return found


def _plain_aliases(statement: tree.Stmt, packages: Collection[str]) -> list[tree.Alias]:
    match statement:
        case tree.Import():
            return [alias for alias in statement.aliases if alias.name.partition(".")[0] not in packages]
        case tree.ImportFrom() if statement.level or statement.module.partition(".")[0] not in packages:
            return statement.aliases
    return []
