"""Where a variable is read, found from the syntax alone, so that code which never ran is counted too."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.source import tree
from torchlint.source.parsing import Source


def later_reads(source: Source, assignment: tree.Assign, name: str) -> list[tree.Name] | None:
    """Every read that may see the value which `assignment` binds to `name`. None if code elsewhere may read it."""
    scope = source.scope(assignment)
    if isinstance(scope, tree.ClassDef) or any(isinstance(n, tree.Global) and name in n.names for n in scope.walk()):
        return None
    block = source.block(assignment)
    rebinding = next((each for each in block[block.index(assignment) + 1 :] if _binds(each, name)), None)
    loops = [each for each in source.ancestors(assignment) if isinstance(each, tree.For | tree.While)]
    start = assignment.end if rebinding or not loops else loops[-1].start
    end = rebinding.end if rebinding else scope.end
    return [
        node
        for node in scope.walk()
        if isinstance(node, tree.Name)
        and node.id == name
        and not _is_target(source, node)
        and (start <= node.start < end if source.scope(node) is scope else not _is_shadowed(source, node))
    ]


def is_read_later(source: Source, statement: tree.Node, name: str) -> bool:
    """Whether the name comes up again before its innermost loop, or else its scope, ends."""
    loop = next((each for each in source.ancestors(statement) if isinstance(each, tree.For)), None)
    within = loop if loop and name in _target_names(loop.target) else source.scope(statement)
    return any(isinstance(n, tree.Name) and n.id == name and n.start >= statement.end for n in within.walk())


def next_statement(source: Source, statement: tree.Node) -> tree.Node | None:
    following = (each for each in source.parents[statement].children() if each.start >= statement.end)
    return min(following, key=lambda each: each.start, default=None)


def _binds(statement: tree.Node, name: str) -> bool:
    return isinstance(statement, tree.Assign) and any(
        isinstance(t, tree.Name) and t.id == name for t in statement.targets
    )


def _is_target(source: Source, node: tree.Name) -> bool:
    parent = source.parents[node]
    return isinstance(parent, tree.Assign) and node in parent.targets


def _is_shadowed(source: Source, node: tree.Name) -> bool:
    function = source.scope(node)
    return isinstance(function, tree.FunctionDef) and any(name == node.id for name, _ in bindings(function))


def bindings(scope: tree.Node) -> list[tuple[str, tree.Node]]:
    """The names that a function, a module or a statement binds, each with the node that binds it."""
    found: list[tuple[str, tree.Node]] = []
    pending = [scope]
    for node in pending:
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
    document, body = source.document, source.module.body
    if not document.is_notebook or statement not in body:
        return True
    following = body[body.index(statement) + 1 :][:1]
    return any(document.cell_at(each.start) == document.cell_at(statement.start) for each in following)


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
                reads = [
                    each for each in source.module.walk() if isinstance(each, tree.Attribute) and each.name == name
                ]
            is_called = any(isinstance(source.parents[read], tree.Call) for read in reads)
            return not is_called and any(is_only_tested(source, read, aliases - 1) for read in reads)
    return False
