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
    """The top level, with `Postponements` for what binds a name once and would give the same at any later time."""
    bound = bindings_by_name(source, source.module)
    once = {name for name, nodes in bound.items() if len(nodes) == 1}
    statements = list(_unconditional(source.module.body, once))
    plain_imports = {alias for statement in statements for alias in _plain_aliases(statement, packages)}
    stateful = {name for name, nodes in bound.items() if not plain_imports.issuperset(nodes)}
    definitions = {name for name in once if isinstance(bound[name][0], tree.FunctionDef | tree.ClassDef)}
    body: list[tree.Stmt] = []
    for statement in statements:
        values = _deferred_values(source, statement)
        if not values or not once.issuperset(values) or _reads_state(statement, stateful, definitions):
            body.append(statement)
        elif body and isinstance(last := body[-1], Postponements):
            last.values.update(values)
        else:
            body.append(Postponements(values))
    return body


def _unconditional(body: Sequence[tree.Stmt], bound_once: set[str]) -> Iterator[tree.Stmt]:
    """No run reads an import that was left out, so a check for an optional package needn't be followed."""
    for statement in body:
        match statement:
            case tree.If(tree.Name("TYPE_CHECKING"), inner):
                yield from _unconditional(inner, bound_once)
            case tree.If(tree.Call(), inner, []) if all(_only_imports(each, bound_once) for each in inner):
                yield from inner
            case _:
                yield statement


def _only_imports(statement: tree.Stmt, names: set[str]) -> bool:
    aliases = statement.aliases if isinstance(statement, tree.Import | tree.ImportFrom) else []
    return bool(aliases) and all(each.bound in names for each in aliases)


def _deferred_values(source: Source, statement: tree.Stmt) -> dict[str, Value]:
    match statement:
        case tree.Import() | tree.ImportFrom():
            return {each.bound: imported_by(source, statement, each) for each in statement.aliases}
        case tree.FunctionDef(name) | tree.ClassDef(name):
            return {name: _Postponed(source, name, statement)}
        case tree.Assign([tree.Name(name)], _, value) if isinstance(value, _COSTLY):
            return {name: _Postponed(source, name, statement)}
    return {}


def _reads_state(statement: tree.Stmt, stateful: set[str], definitions: set[str]) -> bool:
    """That of the file or of a library. One of the file's `definitions` may be handed on, but not looked into."""
    match statement:
        case tree.ClassDef(body=body):
            return any(_reads_state(each, stateful, definitions) for each in body)
        case tree.Assign([tree.Name()], _, value):
            nodes = list(value.walk()) if value else []
            used = {
                each.func if isinstance(each, tree.Call) else each.value
                for each in nodes
                if isinstance(each, tree.Call | tree.Attribute)
            }
            names = (each for each in nodes if isinstance(each, tree.Name) and each.id in stateful)
            return any(each.id not in definitions or each in used for each in names)
        case tree.ExprStmt(value):
            return not isinstance(value, tree.Constant)
    return not isinstance(statement, tree.FunctionDef | tree.Import | tree.ImportFrom | tree.Pass)


def _plain_aliases(statement: tree.Stmt, packages: Collection[str]) -> list[tree.Alias]:
    match statement:
        case tree.Import():
            return [alias for alias in statement.aliases if alias.name.partition(".")[0] not in packages]
        case tree.ImportFrom() if statement.level or statement.module.partition(".")[0] not in packages:
            return statement.aliases
    return []
