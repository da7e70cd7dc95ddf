"""What a function does to its arguments, found from its syntax, for the calls that aren't followed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.classes import Class
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function
from torchlint.library.core.specs import spec_of
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.conversions import MOVES
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import names_in

_MAX_DEPTH = 4
_PLACE = frozenset([*MOVES, "to_empty", "apply", "_apply", "type", "type_as", "share_memory"])
_GIVE_PARTS = frozenset(["children", "modules", "named_children", "named_modules", "values", "items", "eval", "train"])


class _Uses(NamedTuple):
    """Of a parameter that is only read, run, or given to these."""

    methods: list[str]
    passed_to: list[tuple[tree.Call, tree.Argument]]


def modules_left_in_place(m: Machine, function: Function, call: Call) -> Iterator[Module]:
    positional = [each.name for each in function.syntax.parameters if each.kind == "positional"]
    for name, value in (*zip(positional, call.positional, strict=False), *call.keywords.items()):
        module = m.narrow(value)
        if isinstance(module, Module) and _leaves_in_place(m, function, name, module.cls, _MAX_DEPTH):
            yield module


def _leaves_in_place(m: Machine, function: Function, parameter: str, cls: Class | None, depth: int) -> bool:
    uses = _uses(function.scope.source, function.syntax, parameter) if depth else None
    if uses is None:
        return False
    methods = [cls.find(m, name) if cls else None for name in uses.methods]
    return all(
        _leaves_in_place(m, each, each.syntax.parameters[0].name, cls, depth - 1)
        for each in methods
        if isinstance(each, Function) and each.syntax.parameters and each is not function
    ) and all(_callee_leaves_in_place(m, function, *each, cls, depth - 1) for each in uses.passed_to)


def _callee_leaves_in_place(
    m: Machine, caller: Function, call: tree.Call, argument: tree.Argument, cls: Class | None, depth: int
) -> bool:
    *attributes, root = call.func.walk()
    is_global = isinstance(root, tree.Name) and not any(each.name == root.id for each in caller.syntax.parameters)
    if not is_global or not all(isinstance(each, tree.Attribute) for each in attributes):
        return False
    with m.detached(caller.scope):
        callee = m.evaluate(call.func)
    if isinstance(callee, External):
        return spec_of(callee.name).arguments == "unchanged" and callee.name != "builtins.getattr"
    position = call.arguments.index(argument)
    if not isinstance(callee, Function) or any(each.star for each in call.arguments[:position]):
        return False
    name = argument.keyword or next((each.name for each in callee.syntax.parameters[position:]), "")
    return _leaves_in_place(m, callee, name, cls, depth)


@per_source
def _uses(source: Source, function: tree.FunctionDef, parameter: str) -> _Uses | None:
    """None where it, or a part of it, may be moved, or it is kept for later."""
    is_named = any(each.name == parameter and each.kind in ("positional", "keyword") for each in function.parameters)
    if not is_named or any(each.function is function for each in source.module.attribute_stores.get("data", ())):
        return None
    uses = _Uses([], [])
    for name in (holders := [parameter]):
        for node in names_in(source, function, name):
            part = _outermost_part(source, node)
            match source.parents[part], source.parents.get(source.parents[part]):
                case tree.Call(tree.Attribute(_, method), arguments), _ if method in _PLACE or (
                    method == "load_state_dict" and any(each.keyword == "assign" for each in arguments)
                ):
                    return None
                case tree.Call(tree.Attribute(receiver, method)), _ if receiver is node and name == parameter:
                    uses.methods.append(method)
                case tree.Argument() as argument, tree.Call() as call if part is node and name == parameter:
                    uses.passed_to.append((call, argument))
                case (
                    tree.Assign([tree.Name() as target], _, given)
                    | tree.For(target, given)
                    | tree.Clause(target, given),
                    _,
                ) if given is part:
                    holders += [
                        each.id for each in target.walk() if isinstance(each, tree.Name) and each.id not in holders
                    ]
                case tree.Assign() | tree.Return() | tree.Display() | tree.DictDisplay() | tree.IfExp(), _ if (
                    part is node and name == parameter
                ):
                    return None
    return uses


def _outermost_part(source: Source, node: tree.Node) -> tree.Node:
    """From `model` to `model.blocks[0].children()`."""
    match source.parents[node]:
        case tree.Attribute() as part:
            return _outermost_part(source, part)
        case tree.Subscript(value) as part if value is node:
            return _outermost_part(source, part)
        case tree.Call(tree.Attribute(_, name) as method) as part if method is node and name in _GIVE_PARTS:
            return _outermost_part(source, part)
    return node
