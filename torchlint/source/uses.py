"""Where a variable is read, found from the syntax alone, so that code which never ran is counted too."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar, cast

from torchlint.source import tree
from torchlint.source.parsing import Source, per_source

N = TypeVar("N", bound=tree.Node)

_PLAIN_EXPRESSIONS = {tree.Name, tree.Constant, tree.Attribute, tree.Call, tree.Argument, tree.Binary, tree.Display}


def names_in(source: Source, within: tree.Node, name: str) -> Sequence[tree.Name]:
    """Wherever a variable is written, to read it or to bind it, in the order of the source."""
    return _names(source, within).get(name, ())


@per_source
def _names(source: Source, within: tree.Node) -> dict[str, list[tree.Name]]:
    found: dict[str, list[tree.Name]] = {}
    for node in sorted([each for each in within.walk() if type(each) is tree.Name], key=_start):
        found.setdefault(node.id, []).append(node)
    return found


def attributes_named(source: Source, name: str) -> Sequence[tree.Attribute]:
    return _attributes(source).get(name, ())


@per_source
def _attributes(source: Source) -> dict[str, list[tree.Attribute]]:
    found: dict[str, list[tree.Attribute]] = {}
    for node in nodes_of(source, tree.Attribute):
        found.setdefault(node.name, []).append(node)
    return found


def nodes_of(source: Source, kind: type[N]) -> Sequence[N]:
    return cast(Sequence[N], _nodes(source).get(kind, ()))


def import_statements(source: Source) -> list[tree.Import | tree.ImportFrom]:
    return [*nodes_of(source, tree.Import), *nodes_of(source, tree.ImportFrom)]


@per_source
def _nodes(source: Source) -> dict[type, list[tree.Node]]:
    found: dict[type, list[tree.Node]] = defaultdict(list)
    for node in source.module.walk():
        found[type(node)].append(node)
    return found


def operands_of(node: tree.Node) -> set[tuple[object, ...]]:
    """The variables, attributes and items that an expression reads, in a form that equal ones share."""
    if isinstance(node, tree.Name | tree.Attribute | tree.Subscript):
        return {_structure(node)}
    parts = node.arguments if isinstance(node, tree.Call) and node.arguments else node.children()
    return {each for part in parts for each in operands_of(part)}


def _structure(node: tree.Node) -> tuple[object, ...]:
    own = node.value if isinstance(node, tree.Constant) else getattr(node, "id", None) or getattr(node, "name", None)
    return type(node), own, *map(_structure, node.children())


def later_reads(source: Source, assignment: tree.Assign, name: str) -> list[tree.Name] | None:
    """Every read that may see the value which `assignment` binds to `name`. None if code elsewhere may read it."""
    scope = source.scope(assignment)
    if isinstance(scope, tree.ClassDef) or name in _declared_global(source, scope):
        return None
    uses = _uses(source, scope, name)
    assignments = uses.assignments.get(source.block(assignment)[0], [])
    index = bisect_right(assignments, assignment.start, key=_start)
    rebinding = assignments[index] if index < len(assignments) else None
    loops = [each for each in source.ancestors(assignment) if isinstance(each, tree.For | tree.While)]
    start = assignment.end if rebinding or not loops else loops[-1].start
    end = rebinding.end if rebinding else scope.end
    own = uses.reads[bisect_left(uses.reads, start, key=_start) : bisect_left(uses.reads, end, key=_start)]
    return sorted([*own, *uses.enclosed_reads], key=_start, reverse=True)


class _Uses(NamedTuple):
    reads: list[tree.Name]
    enclosed_reads: list[tree.Name]  # in the functions and classes within the scope
    assignments: dict[tree.Stmt, list[tree.Stmt]]  # by the first statement of their block


@per_source
def _uses(source: Source, scope: tree.Node, name: str) -> _Uses:
    uses = _Uses([], [], {})
    for node in names_in(source, scope, name):
        if _is_target(source, node):
            assignment = cast(tree.Assign, source.parents[node])
            uses.assignments.setdefault(source.block(assignment)[0], []).append(assignment)
        elif source.scope(node) is scope:
            uses.reads.append(node)
        elif not _is_shadowed(source, node):
            uses.enclosed_reads.append(node)
    return uses


@per_source
def _declared_global(source: Source, scope: tree.Node) -> set[str]:
    return {name for node in scope.walk() if isinstance(node, tree.Global) for name in node.names}


def is_read_later(source: Source, statement: tree.Node, name: str) -> bool:
    """Whether the name comes up again before its innermost loop, or else its scope, ends."""
    loop = next((each for each in source.ancestors(statement) if isinstance(each, tree.For)), None)
    within = loop if loop and name in _target_names(loop.target) else source.scope(statement)
    return any(last.start >= statement.end for last in names_in(source, within, name)[-1:])


def next_statement(source: Source, statement: tree.Node) -> tree.Node | None:
    siblings = _children(source, source.parents[statement])
    index = bisect_left(siblings, statement.end, key=_start)
    return siblings[index] if index < len(siblings) else None


@per_source
def _children(source: Source, parent: tree.Node) -> list[tree.Node]:
    return sorted(parent.children(), key=_start)


def _start(node: tree.Node) -> int:
    return node.start


def _is_target(source: Source, node: tree.Name) -> bool:
    parent = source.parents[node]
    return isinstance(parent, tree.Assign) and node in parent.targets


def _is_shadowed(source: Source, node: tree.Name) -> bool:
    function = source.scope(node)
    return isinstance(function, tree.FunctionDef) and bool(bindings_of(source, function, node.id))


def bindings_of(source: Source, scope: tree.Node, name: str) -> Sequence[tree.Node]:
    return bindings_by_name(source, scope).get(name, ())


@per_source
def bindings_by_name(source: Source, scope: tree.Node) -> dict[str, list[tree.Node]]:
    found: dict[str, list[tree.Node]] = {}
    for name, node in bindings(scope):
        found.setdefault(name, []).append(node)
    return found


def bindings(scope: tree.Node) -> list[tuple[str, tree.Node]]:
    """The names that a function, a module or a statement binds, each with the node that binds it."""
    found: list[tuple[str, tree.Node]] = []
    pending = [scope]
    for node in pending:
        if type(node) in _PLAIN_EXPRESSIONS:
            pending += node.children()
            continue
        match node:
            case tree.FunctionDef(name) | tree.ClassDef(name) if node is not scope:
                found.append((name, node))
                continue
            case tree.Parameter(name):
                found.append((name, node))
            case tree.Alias():
                found.append((node.bound, node))
            case tree.Assign(targets):
                found += [(name, node) for target in targets for name in _target_names(target)]
            case tree.AugAssign(target) | tree.For(target) | tree.Clause(target) | tree.Walrus(target):
                found += [(name, node) for name in _target_names(target)]
            case tree.WithItem(_, tree.Expr() as target) | tree.Handler(_, tree.Expr() as target):
                found += [(name, node) for name in _target_names(target)]
        pending += node.children()
    return found


def _target_names(target: tree.Expr) -> list[str]:
    match target:
        case tree.Name(name):
            return [name]
        case tree.Starred(value):
            return _target_names(value)
        case tree.Display(_, items):
            return [name for item in items for name in _target_names(item)]
    return []


def is_discarded(source: Source, node: tree.Node) -> bool:
    """Whether an expression is a statement of its own, and not the result that a notebook's cell shows."""
    statement = source.parents[node]
    if not isinstance(statement, tree.ExprStmt):
        return False
    document = source.document
    if not document.is_notebook or source.parents[statement] is not source.module:
        return True
    following = next_statement(source, statement)
    return following is not None and document.cell_at(following.start) == document.cell_at(statement.start)


def is_only_tested(source: Source, node: tree.Node, aliases: int = 2) -> bool:
    """Whether an expression's value is used for nothing but its truth."""
    parent = source.parents[node]
    match parent:
        case tree.If(test) | tree.While(test) | tree.IfExp(_, test) | tree.Assert(test):
            return test is node
        case tree.Unary("not"):
            return True
        case tree.BoolOp(left, operator):
            return (left is node and operator == "and") or is_only_tested(source, parent, aliases)
        case tree.Assign([tree.Name(name) | tree.Attribute(_, name) as target], _, value) if value is node and aliases:
            reads: Sequence[tree.Node] = later_reads(source, parent, name) or []
            if isinstance(target, tree.Attribute):
                reads = attributes_named(source, name)
            is_called = any(isinstance(source.parents[read], tree.Call) for read in reads)
            return not is_called and any(is_only_tested(source, read, aliases - 1) for read in reads)
    return False
