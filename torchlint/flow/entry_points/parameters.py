"""The arguments of an entry point: unknown, with their defaults and annotations as evidence."""

from __future__ import annotations

from torchlint.flow.imports.imported import Imported
from torchlint.flow.logic import Atom
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Scope
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.uses import names_in


def unknown_arguments(m: Machine, function: Function, instance: Instance | None) -> dict[str, Value]:
    # A decorator such as click's may supply the arguments, and then the defaults never apply.
    defaults = function.defaults(m) if function.keeps_signature(m) else {}
    arguments: dict[str, Value] = {}
    for parameter in function.syntax.parameters:
        if parameter.kind == "*":
            value: Value = Seq(m, "tuple", [UNKNOWN], exact=False)
        elif parameter.kind == "**":
            value = keywords = Dict(m, is_open=True)
            keywords.lacks = tuple(arguments)
        elif instance and not arguments and function.kind(m) != "static":
            value = instance.cls or UNKNOWN if function.kind(m) == "class" else instance
        else:
            value = symbol = m.library.entry_points.argument(
                m, function, parameter, annotated_types(m, function.scope, parameter.annotation)
            )
            default = defaults.get(parameter.name) or m.library.entry_points.supplied_default(
                m, function, parameter.name
            )
            if default and not _stands_for_none(function, parameter):
                value = overridable(m, default, symbol, symbol)
        arguments[parameter.name] = value
    return arguments


def _stands_for_none(function: Function, parameter: tree.Parameter) -> bool:
    """A default such as `torch.zeros(1)`, which the function tells apart by calling something on it."""
    if not isinstance(parameter.default, tree.Call):
        return False
    tests = (each.test for each in function.syntax.walk() if isinstance(each, tree.If))
    calls = (node for test in tests for node in test.walk() if isinstance(node, tree.Call))
    return any(names_in(function.scope.source, call, parameter.name) for call in calls)


def overridable(m: Machine, default: Value, symbol: Symbol, override: Value) -> Value:
    """A setting: its default, or else `override`, which stands for `symbol`."""
    if isinstance(default, Const):
        if isinstance(default.value, bool):
            override = Const(not default.value, default.site)
        symbol.excluded += (default.value,)
    return m.either(m.logic.atom(Atom.USUAL), default, override)


def annotated_types(m: Machine, scope: Scope, annotation: tree.Expr | None) -> list[str]:
    match annotation:
        case tree.Binary(left, "|", right):
            return annotated_types(m, scope, left) + annotated_types(m, scope, right)
        case tree.Subscript(tree.Name("Optional" | "Union") | tree.Attribute(_, "Optional" | "Union"), index):
            members = index.items if isinstance(index, tree.Display) else [index]
            return [name for member in members for name in annotated_types(m, scope, member)]
        case None | tree.Constant(None):
            return []
        case tree.Name() | tree.Attribute() if starts_outside_the_project(m, scope, annotation):
            with m.detached(scope):
                value = m.evaluate(annotation)
            return [value.name if isinstance(value, External) else "?"]
    return ["?"]


def starts_outside_the_project(m: Machine, scope: Scope, node: tree.Expr) -> bool:
    """Checked first, since reading a project file for the sake of an annotation would be wasted."""
    while isinstance(node, tree.Attribute):
        node = node.value
    if not isinstance(node, tree.Name):
        return False
    owner = scope.owner_of(node.id)
    bound = owner and owner.cells[node.id]
    return bound is None or (isinstance(bound, Imported) and bound.name.partition(".")[0] in m.library.names.packages())
