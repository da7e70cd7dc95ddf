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
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import names_in

_MAX_DEPTH = 3
# Of `nn.Module`'s methods and a layer's attributes, those that give no hold on a part that could then be moved.
_READ = frozenset(
    "eval train training state_dict zero_grad forward config device dtype generate save_pretrained __class__".split()  # noqa: SIM905
)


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
        isinstance(each, Function)
        and bool(each.syntax.parameters)
        and _leaves_in_place(m, each, each.syntax.parameters[0].name, cls, depth - 1)
        for each in methods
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
    if not any(each.name == parameter and each.kind in ("positional", "keyword") for each in function.parameters):
        return None
    uses = _Uses([], [])
    for node in names_in(source, function, parameter):
        use = source.parents[node]
        match use, source.parents[use]:
            case tree.Call(), _:
                pass
            case tree.Attribute(_, "load_state_dict"), tree.Call(_, arguments) if len(arguments) < 3 and all(
                each.keyword != "assign" for each in arguments
            ):
                pass
            case tree.Attribute(_, name), _ if name in _READ and not _is_chained(source, use):
                pass
            case tree.Attribute(_, "parameters" | "named_parameters"), _ if not _may_replace_data(source, function):
                pass
            case tree.Attribute(_, name), tree.Call(func) if func is use:
                uses.methods.append(name)
            case tree.Argument(star="") as argument, tree.Call() as call:
                uses.passed_to.append((call, argument))
            case _:
                return None
    return uses


def _is_chained(source: Source, method: tree.Node) -> bool:
    """As in `model.eval().cuda()` and `model = model.train()`."""
    is_the_module = getattr(method, "name", None) in ("eval", "train")
    return is_the_module and not isinstance(source.parents[source.parents[method]], tree.ExprStmt)


def _may_replace_data(source: Source, function: tree.FunctionDef) -> bool:
    return any(each.function is function for each in source.module.attribute_stores.get("data", ()))
