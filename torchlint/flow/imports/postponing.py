"""An imported file's definitions and tables are built when they are first used, since most of them never are."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchlint.flow.imports.imported import imported_by
from torchlint.flow.scopes import Deferred, Scope
from torchlint.flow.values.base import UNKNOWN, Const, Obj, Value, is_placeholder, serials
from torchlint.flow.values.classes import Class
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_by_name

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_COSTLY = (tree.Call, tree.Display, tree.DictDisplay, tree.Comprehension)


@dataclass(slots=True, eq=False)
class Postponements(tree.Stmt):
    """Stands for consecutive statements. Its values hold no state, so all analyses share them."""

    values: dict[str, Value]


def bind_postponed(m: Machine, node: Postponements) -> None:
    m.frame.scope.cells.update(node.values.items())


def run_as_imported(m: Machine, scope: Scope, body: Sequence[tree.Stmt], names: Iterable[Hashable]) -> None:
    """What these names then hold was there before the entry point or the loop that happens to need it first."""
    first = next(serials)
    with m.detached(scope):
        m.execute(body)
    pending = [scope.cells[name] for name in names]
    for value in pending:
        if isinstance(value, Class):
            pending.append(value.scope)
        elif isinstance(value, Obj) and value.age > first:
            value.age = 0
            pending += value.parts()
        elif not isinstance(value, Obj | Const):
            pending += value.parts()


class _Postponed(Deferred):
    __slots__ = ("name", "source", "statement")

    def __init__(self, source: Source, name: str, statement: tree.Stmt) -> None:
        self.source = source
        self.name = name
        self.statement = statement

    def load(self, m: Machine) -> Value:
        scope, built = m.importer.scope_of[self.source], m.importer.built
        if self not in built:
            built[self], held = UNKNOWN, scope.cells[self.name]  # unknown to a cycle of imports
            run_as_imported(m, scope, [self.statement], [self.name])
            value, scope.cells[self.name] = scope.cells[self.name], held
            is_unknown = value is held or (m.importer.in_entry_points and is_placeholder(value))
            built[self] = Symbol() if is_unknown else value
        if scope.cells[self.name] is self:
            scope.cells[self.name] = built[self]
        return built[self]


@per_source
def body_when_imported(source: Source, packages: Collection[str]) -> list[tree.Stmt]:
    """The top level, with `Postponements` for the statements that bind a name once and can wait."""
    bound = bindings_by_name(source, source.module)
    once = {name for name, nodes in bound.items() if len(nodes) == 1}
    plain_imports = {alias for statement in source.module.body for alias in _plain_aliases(statement, packages)}
    stateful = {name for name, nodes in bound.items() if not plain_imports.issuperset(nodes)}
    body: list[tree.Stmt] = []
    for statement in _for_a_type_checker(source.module.body):
        values = _deferred_values(source, statement)
        if not values or not once.issuperset(values) or not _can_wait(statement, stateful):
            body.append(statement)
        elif body and isinstance(last := body[-1], Postponements):
            last.values.update(values)
        else:
            body.append(Postponements(values))
    return body


def _for_a_type_checker(body: Sequence[tree.Stmt]) -> Iterator[tree.Stmt]:
    for statement in body:
        match statement:
            case tree.If(tree.Name("TYPE_CHECKING"), inner):
                yield from inner
            case _:
                yield statement


def _deferred_values(source: Source, statement: tree.Stmt) -> dict[str, Value]:
    match statement:
        case tree.Import() | tree.ImportFrom():
            return {each.bound: imported_by(source, statement, each) for each in statement.aliases}
        case tree.FunctionDef(name) | tree.ClassDef(name):
            return {name: _Postponed(source, name, statement)}
        case tree.Assign([tree.Name(name)], _, value) if isinstance(value, _COSTLY):
            return {name: _Postponed(source, name, statement)}
    return {}


def _can_wait(statement: tree.Stmt, stateful: set[str]) -> bool:
    """A table may not read the file's own names, nor a library that has state. A class's body may read no name."""
    match statement:
        case tree.ClassDef(body=body):
            return all(map(_reads_nothing, body))
        case tree.Assign(value=tree.Expr() as value):
            return stateful.isdisjoint(each.id for each in value.walk() if isinstance(each, tree.Name))
    return True


def _reads_nothing(statement: tree.Stmt) -> bool:
    match statement:
        case tree.Assign([tree.Name()], _, value) | tree.ExprStmt(value):
            return value is None or not any(isinstance(each, tree.Name) for each in value.walk())
    return isinstance(statement, tree.FunctionDef | tree.Pass)


def _plain_aliases(statement: tree.Stmt, packages: Collection[str]) -> list[tree.Alias]:
    match statement:
        case tree.Import():
            return [alias for alias in statement.aliases if alias.name.partition(".")[0] not in packages]
        case tree.ImportFrom() if statement.level or statement.module.partition(".")[0] not in packages:
            return statement.aliases
    return []
