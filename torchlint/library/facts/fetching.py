"""Whether a function, such as a model's `forward`, moves its input for its caller."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.facts.unseen_code import moves_in
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, dotted_names, functions_called_by, visible_bindings
from torchlint.source.uses import bindings

_MAX_DEPTH = 3
_DESCRIBE_A_TENSOR = ("shape", "size", "dim", "ndim", "device", "dtype")


@per_source
def may_move_argument(source: Source, function: tree.FunctionDef, position: int) -> bool:
    """Whether a function moves an argument anywhere, or takes something that it computes from it to a device."""
    if any(_first_moves(Code(source, function), position, _MAX_DEPTH)) or not _has_position(function, position):
        return True
    derived = {function.parameters[position].name}
    for node in sorted(function.walk(), key=lambda each: each.start):
        if isinstance(node, tree.Assign | tree.For | tree.Clause) and derived & Code(source, node).variables():
            derived.update(name for name, _ in bindings(node))
    return any(map(_may_leave_the_cpu, _moves_of(Code(source, function), derived)))


@per_source
def fetches_argument(source: Source, function: tree.FunctionDef, position: int) -> bool:
    """Whether it may bring an argument, or a piece of it, to a device before any layer has had it."""
    return any(map(_may_leave_the_cpu, _first_moves(Code(source, function), position, _MAX_DEPTH)))


def _may_leave_the_cpu(move: tree.Call) -> bool:
    return getattr(move.func, "name", None) != "cpu"


def _has_position(function: tree.FunctionDef, position: int) -> bool:
    return position < len(function.parameters) and function.parameters[position].kind == "positional"


def _first_moves(function: Code, position: int | None, depth: int) -> Iterator[tree.Call]:
    """Those of an argument that no layer has had yet. Where that can't be followed, all that the function may make."""
    source, node, _ = function
    assert isinstance(node, tree.FunctionDef)
    if not depth or position is None or not _has_position(node, position):
        yield from (move for each in function.with_its_callees() for move in moves_in(each))
        return
    raw = {node.parameters[position].name}
    for statement in (Code(source, each) for each in node.body):
        for each in sorted(statement.node.walk(), key=lambda each: each.start):
            match each:
                case tree.Assign(_, _, tree.Expr() as value) | tree.For(_, value) | tree.Clause(_, value):
                    if _has_their_data(source, value, raw):
                        raw.update(name for name, _ in bindings(each))
        yield from (each for each in _moves_of(statement, raw) if _has_their_data(source, each.func, raw))
        for callee, index in _handed_on(statement, raw):
            yield from _first_moves(Code(source, callee), index, depth - 1)
        if isinstance(statement.node, tree.Assign) and _runs_a_layer(statement):
            raw.difference_update(name for name, _ in bindings(statement.node))


def _moves_of(code: Code, variables: set[str]) -> list[tree.Call]:
    """`.to(x.device)` and `.type_as(x)` bring something else to them."""
    own = (each for each in moves_in(code) if _reads(code, each.func, variables) and not _is_a_cast(code.source, each))
    return [each for each in own if not any(_reads(code, given, variables) for given in each.arguments)]


def _is_a_cast(source: Source, call: tree.Call) -> bool:
    """To a dtype that a variable keeps."""
    match call.arguments:
        case [tree.Argument(tree.Name() as kept)]:
            values = (
                getattr(each, "annotation", None) or getattr(each, "value", None)
                for each in visible_bindings(source, kept)
            )
            return any(getattr(each, "name", None) in ("dtype", *DTYPES) for each in values)
    return False


def _has_their_data(source: Source, node: tree.Node, variables: set[str]) -> bool:
    """Whether it is one of them, a piece, or what operators and libraries make of that. A size isn't."""
    match node:
        case tree.Name(name):
            return name in variables
        case tree.Attribute(inner, name):
            return name not in _DESCRIBE_A_TENSOR and _has_their_data(source, inner, variables)
        case tree.Subscript(inner):
            return _has_their_data(source, inner, variables)
        case tree.Call(func, arguments):
            first = arguments[:1] if dotted_names(source, func) else []
            return any(_has_their_data(source, each, variables) for each in (func, *first))
    return any(_has_their_data(source, each, variables) for each in node.children())


def _reads(code: Code, node: tree.Node, variables: set[str]) -> bool:
    return bool(variables & Code(code.source, node).variables())


def _handed_on(code: Code, variables: set[str]) -> Iterator[tuple[tree.FunctionDef, int | None]]:
    """Each function of the file that gets one of them, with the position of its parameter if that can be told."""
    for call in (each for each in code.node.walk() if isinstance(each, tree.Call)):
        for callee in functions_called_by(code.source, call):
            names = [each.name for each in callee.parameters]
            for index, given in enumerate(call.arguments):
                is_counted = not (
                    callee.decorators or given.keyword or any(e.star for e in call.arguments[: index + 1])
                )
                position = index + isinstance(call.func, tree.Attribute) if is_counted else None
                if _has_their_data(code.source, given.value, variables):
                    yield callee, names.index(given.keyword) if given.keyword in names else position


def _runs_a_layer(code: Code) -> bool:
    """Whether it calls an attribute of `self` that isn't a method."""
    calls = (each for each in code.node.walk() if isinstance(each, tree.Call) and isinstance(each.func, tree.Attribute))
    own = (each for each in calls if code._replace(node=each.func).accesses_own(getattr(each.func, "name", "")))
    return any(not functions_called_by(code.source, each) for each in own)
