"""Calls in a slice: which ones reach a function, and how their arguments meet its parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeGuard

from torchlint.flow.events import Site
from torchlint.library.core.specs import is_named, spec_of
from torchlint.library.tensor.conversions import is_conversion
from torchlint.project.callers import nearest_references
from torchlint.project.slicing import members
from torchlint.project.slicing.flows import ANY, Flow, argument
from torchlint.source import tree
from torchlint.source.references import dotted_names, visible_bindings

if TYPE_CHECKING:
    from torchlint.project.index import Project
    from torchlint.project.slicing.backward import Slicer

_MAX_CALLS = 12
_MAX_CANDIDATES = 60


def is_a_method_of_torch(slicer: Slicer, call: Flow) -> bool:
    """By its name, so that `x.view(-1)` needs no search for the class of `x`."""
    match call.node:
        case tree.Call(tree.Attribute(receiver, name)) if not dotted_names(call.source, receiver):
            is_a_modules = name in spec_of("torch.nn.Module").attributes and name != "forward"
            return is_conversion(name) or is_a_modules or is_named(f"torch.Tensor.{name}") or name in _READ_A_TENSOR
        case tree.Call(tree.Attribute(_, name)):
            return is_conversion(name) or name in ("eval", "train")
    return False


_READ_A_TENSOR = ("numpy", "tolist", "item", "size", "dim")


def runs_as_written(slicer: Slicer, function: Site) -> bool:
    """Whether no decorator may change its arguments or its result."""
    for decorator in getattr(function.node, "decorators", ()):
        named = function.at(decorator.func if isinstance(decorator, tree.Call) else decorator)
        for flow, library in slicer.origins(Flow(named)):
            inner = (each for each in flow.node.walk() if isinstance(each, tree.Argument) and each.star)
            is_plain = spec_of(library).is_plain_decorator if library else isinstance(flow.node, tree.FunctionDef)
            if not is_plain or (not library and any(inner)):
                return False
    return True


def functions_called(slicer: Slicer, call: Flow) -> list[Site | None]:
    """For each callee the project's function that runs, which for a class is its `__init__`. None for any other."""
    found: list[Site | None] = []
    for flow, library in slicer.callees(call):
        cls = members.class_called(flow)
        if library or flow.part:
            found.append(None)
        elif cls:
            found.append(members.method(slicer, cls, "__init__"))
        elif made := members.classes_made(slicer, flow):
            called = members.method(slicer, made[0], "__call__") or members.method(slicer, made[0], "forward")
            found.append(called if len(made) == 1 else None)
        else:
            found.append(flow.site if isinstance(flow.node, tree.FunctionDef) else None)
    return found


def call_sites(slicer: Slicer, function: Site) -> list[Site]:
    return slicer.project.fact(_call_sites, slicer, function)


def _call_sites(project: Project, slicer: Slicer, function: Site) -> list[Site]:
    assert isinstance(function.node, tree.FunctionDef)
    if function.node.name == "__init__" and isinstance(function.parent.node, tree.ClassDef):
        classes = [function.parent, *members.subclasses(slicer, function.parent)]
        inherited = (each.at(node) for each in classes for node in each.node.walk() if _is_an_initializer(node))
        by_cls = (each.at(node.func) for each in classes for node in each.node.walk() if _is_called_by_name(node))
        named = (use for each in classes for use in nearest_references(project, each)[0])
        mentions = [*named, *inherited, *(each for each in by_cls if _is_a_parameter(each))]
    elif function.node.name.startswith("__") or function.node.name == "forward":
        return []
    else:
        mentions = nearest_references(project, function)[0]
    candidates = [each.parent for each in mentions if getattr(each.parent.node, "func", None) is each.node]
    reaching = (each for each in candidates[:_MAX_CANDIDATES] if function in functions_called(slicer, Flow(each)))
    return list(reaching)[:_MAX_CALLS]


def _is_called_by_name(node: tree.Node) -> TypeGuard[tree.Call]:
    return isinstance(node, tree.Call) and isinstance(node.func, tree.Name)


def _is_a_parameter(name: Site) -> bool:
    assert isinstance(name.node, tree.Name)
    return any(isinstance(each, tree.Parameter) for each in visible_bindings(name.source, name.node))


def _is_an_initializer(node: tree.Node) -> bool:
    return isinstance(node, tree.Attribute) and node.name == "__init__"


def bound_parameters(function: Site, call: Site) -> list[tree.Parameter]:
    """Those that the call's own arguments fill."""
    assert isinstance(function.node, tree.FunctionDef) and isinstance(call.node, tree.Call)
    parameters, callee = function.node.parameters, call.node.func
    if not parameters or not members.class_of_self(function.at(parameters[0])):
        return parameters
    names_its_base = _is_an_initializer(callee) and not isinstance(getattr(callee, "value", None), tree.Call)
    return parameters if names_its_base else parameters[1:]


def parameter_for(function: Site, call: Site, given: tree.Argument) -> tree.Parameter | None:
    assert isinstance(call.node, tree.Call)
    parameters = [each for each in bound_parameters(function, call) if each.kind in ("positional", "keyword")]
    if given.keyword:
        return next((each for each in parameters if each.name == given.keyword), None)
    position = call.node.arguments.index(given)
    is_counted = not any(each.star for each in call.node.arguments[: position + 1])
    return next((each for each in parameters[position : position + is_counted] if each.kind == "positional"), None)


def arguments_for(slicer: Slicer, parameter: Flow) -> Iterator[Flow]:
    """What the call that was entered gives, or else what each call in the project does."""
    function, node = parameter.site.parent, parameter.node
    assert isinstance(node, tree.Parameter)
    if node.kind in ("*", "**") or not runs_as_written(slicer, function):
        return
    if parameter.calls and _enters(slicer, parameter, function):
        calls, outer = [parameter.calls[-1]], parameter.calls[:-1]
    else:
        calls, outer = [] if slicer.stays_local else call_sites(slicer, function), ()
    for call in calls:
        parameters = bound_parameters(function, call)
        position = parameters.index(node) if node in parameters and node.kind == "positional" else None
        spread = [each for each in getattr(call.node, "arguments", ()) if each.star]
        if given := argument(call.node, position, node.name):
            yield parameter.to(call.at(given), parameter.part, outer)
        else:
            for each in spread:
                key = node.name if each.star == "**" else ANY
                yield parameter.to(call.at(each.value), (key, *parameter.part), outer)
            yield from [parameter.at(node.default)] if node.default else ()


def _enters(slicer: Slicer, flow: Flow, function: Site) -> bool:
    """A closure's variable, or a global, belongs to another call than the last one."""
    last = flow.calls[-1]
    if not isinstance(last.node, tree.Call):
        return False
    called = functions_called(slicer, Flow(last, (), flow.calls[:-1]))
    return function in called or (None in called and getattr(function.node, "name", None) == "forward")
