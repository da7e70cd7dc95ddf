"""Which assignments in a loop may give something else on a later pass than on the first, by their syntax."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings, bindings_of

_CONTAINER_METHODS = frozenset("add append appendleft clear extend insert pop popleft remove setdefault update".split())


@per_source
def carried_assignments(source: Source, loop: tree.For | tree.While, counters: frozenset[str]) -> set[tree.Assign]:
    """Those that read what an earlier pass left, or `counters`: those of the loop's own variables that matter."""
    found: set[tree.Assign] = set()

    def read_block(block: Sequence[tree.Stmt], carried: set[str]) -> None:
        for statement in block:
            if isinstance(statement, tree.Assign):
                if statement.value and carried & _reads(source, statement.value):
                    found.add(statement)
                    carried |= _changed([statement])
                else:
                    carried -= _bound([statement])
            elif isinstance(statement, tree.With):
                read_block(statement.body, carried)
            else:
                inner = carried | _changed([statement]) if isinstance(statement, tree.For | tree.While) else carried
                if isinstance(statement, tree.For) and not carried & _reads(source, statement.iterable):
                    inner = inner - _names(statement.target)
                for each in _blocks(statement):
                    read_block(each, set(inner))
                if carried & _reads(source, statement):
                    carried |= _changed([statement])

    own = _names(loop.target) if isinstance(loop, tree.For) else set()
    changed = _changed(loop.body if isinstance(loop, tree.For) else [loop])
    read_block(loop.body, (changed - own) | counters)
    return found


def _blocks(node: tree.Node) -> Iterator[Sequence[tree.Stmt]]:
    yield from (getattr(node, name, ()) for name in ("body", "orelse", "finalbody"))
    yield from (each.body for each in node.children() if isinstance(each, tree.Handler | tree.Case))


def _names(node: tree.Node) -> set[str]:
    return {each.id for each in node.walk() if isinstance(each, tree.Name)}


def _reads(source: Source, node: tree.Node) -> set[str]:
    """With the globals of the file's functions that it names."""
    names = _names(node)
    definitions = (each for name in names for each in bindings_of(source, source.module, name))
    return names.union(*(_globals_of(source, each) for each in definitions if isinstance(each, tree.FunctionDef)))


@per_source
def _globals_of(source: Source, function: tree.FunctionDef) -> set[str]:
    return _names(function) - _bound([function])


def _bound(nodes: Iterable[tree.Node]) -> set[str]:
    return {name for node in nodes for name, _ in bindings(node)}


def _changed(statements: Sequence[tree.Stmt]) -> set[str]:
    """The names that are bound, and those through which an object is changed."""
    holders: list[tree.Expr] = []
    for node in (each for statement in statements for each in statement.walk()):
        match node:
            case tree.Assign(targets):
                holders += targets
            case tree.AugAssign(target) | tree.Delete(target):
                holders.append(target)
            case tree.Call(tree.Attribute(receiver, name)) if name in _CONTAINER_METHODS or name.endswith("_"):
                holders.append(receiver)
    return _bound(statements) | {name for holder in holders for name in _roots(holder)}


def _roots(node: tree.Expr) -> list[str]:
    match node:
        case tree.Attribute(value) | tree.Subscript(value) | tree.Starred(value):
            return _roots(value)
        case tree.Display(_, items):
            return [name for item in items for name in _roots(item)]
    return [node.id] if isinstance(node, tree.Name) else []
