"""Whether a function, such as a model's `forward`, moves its input for its caller."""

from __future__ import annotations

from torchlint.library.facts.unseen_code import moves_in
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, functions_called_by
from torchlint.source.uses import bindings


@per_source
def may_move_argument(source: Source, function: tree.FunctionDef, position: int) -> bool:
    """Whether a function fetches an argument, or takes something that it computes from it to a device."""
    if fetches_argument(source, function, position):
        return True
    derived = {function.parameters[position].name}
    for node in sorted(function.walk(), key=lambda each: each.start):
        if isinstance(node, tree.Assign | tree.For | tree.Clause) and derived & Code(source, node).variables():
            derived.update(name for name, _ in bindings(node))
    return any(getattr(each.func, "name", None) != "cpu" for each in _moves_of(Code(source, function), derived))


@per_source
def fetches_argument(source: Source, function: tree.FunctionDef, position: int, depth: int = 2) -> bool:
    """Whether it takes an argument, or a piece of it, elsewhere before any layer has had it."""
    if len(function.parameters) <= position or function.parameters[position].kind != "positional":
        return True
    raw = {function.parameters[position].name}
    for statement in function.body:
        for node in sorted(statement.walk(), key=lambda each: each.start):
            if isinstance(node, tree.Assign | tree.For | tree.Clause):
                value = Code(source, node.value or node if isinstance(node, tree.Assign) else node.iterable)
                raw.update(name for name, _ in bindings(node) if raw & value.variables() and not _runs_a_layer(value))
        code = Code(source, statement)
        if _moves_of(code, raw) or _has_it_fetched(code, raw, depth):
            return True
        if isinstance(statement, tree.Assign) and _runs_a_layer(code):
            raw.difference_update(name for name, _ in bindings(statement))
    return False


def _moves_of(code: Code, variables: set[str]) -> list[tree.Call]:
    """`.to(x.device)` and `.type_as(x)` bring something else to them."""
    own = (each for each in moves_in(code) if _reads(code, each.func, variables))
    return [each for each in own if not any(_reads(code, given, variables) for given in each.arguments)]


def _reads(code: Code, node: tree.Node, variables: set[str]) -> bool:
    return bool(variables & Code(code.source, node).variables())


def _has_it_fetched(code: Code, variables: set[str], depth: int) -> bool:
    """By another function of its file."""
    for call in (each for each in code.node.walk() if isinstance(each, tree.Call)):
        given = [index for index, each in enumerate(call.arguments) if _reads(code, each, variables)]
        for callee in functions_called_by(code.source, call) if given else ():
            is_bound = isinstance(call.func, tree.Attribute) and not callee.decorators
            if (
                not depth
                or callee.decorators
                or any(each.keyword or each.star for each in call.arguments[: given[-1] + 1])
            ):
                if any(map(moves_in, Code(code.source, callee).with_its_callees())):
                    return True
            elif any(fetches_argument(code.source, callee, each + is_bound, depth - 1) for each in given):
                return True
    return False


def _runs_a_layer(code: Code) -> bool:
    """Whether it calls an attribute of `self` that isn't a method."""
    calls = (each for each in code.node.walk() if isinstance(each, tree.Call) and isinstance(each.func, tree.Attribute))
    own = (each for each in calls if code._replace(node=each.func).accesses_own(getattr(each.func, "name", "")))
    return any(not functions_called_by(code.source, each) for each in own)
