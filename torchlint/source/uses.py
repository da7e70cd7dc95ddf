"""Where a variable is read, found from the syntax alone, so that code which never ran is counted too."""

from __future__ import annotations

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
