"""What belongs to the module whose method runs, and so is wherever its holder keeps it."""

from __future__ import annotations

from itertools import pairwise

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.project.callers import references_in
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Slicer
from torchlint.project.slicing.flows import Field, Flow, Part, access_path, argument
from torchlint.source import tree


def is_of_a_tensor(part: Part) -> bool:
    """Whether it leads to a tensor's own property, or to a layer's weights."""
    fields = [each.name for each in part if isinstance(each, Field)]
    return not fields or fields[-1] in (*spec_of("torch.Tensor").attributes, "weight", "bias")


def is_in_a_module(slicer: Slicer, site: Site) -> bool:
    cls = next((each for each in site.source.ancestors(site.node) if isinstance(each, tree.ClassDef)), None)
    return cls is not None and members.ancestry(slicer, site.at(cls)).is_a_module


def is_left_to_its_holder(slicer: Slicer, origin: Flow) -> bool:
    """Whether a slice is in a module for the module's own sake: one that enters it from outside knows its holder."""
    for inner, outer in pairwise(origin.route()):
        is_entered = not isinstance(outer.node, tree.Parameter) and not is_in_a_module(slicer, outer.site)
        if is_entered and is_in_a_module(slicer, inner.site):
            return False
    methods = dict.fromkeys(
        each.site.at(each.source.scope(each.node))
        for each in origin.route()
        if each.site.node is not each.source.module
    )
    return not any(is_only_for_building(each) for each in methods) and all(
        is_in_a_module(slicer, each) for each in origin.calls
    )


def is_only_for_building(method: Site) -> bool:
    """Whether `__init__` alone calls it, before anybody can have moved the module."""
    cls = method.source.parents.get(method.node)
    uses = (
        references_in(method.source, method)
        if isinstance(cls, tree.ClassDef) and isinstance(method.node, tree.FunctionDef)
        else []
    )
    return bool(uses) and all(getattr(each.source.scope(each.node), "name", None) == "__init__" for each in uses)


def is_held(slicer: Slicer, callee: Site) -> bool:
    """Whether it is `self` or one of its attributes, in a module's method."""
    root, part = access_path(callee.node)
    return len(part) < 2 and members.class_of_receiver(callee.at(root)) is not None and is_in_a_module(slicer, callee)


def comes_with_a_module(slicer: Slicer, parameter: Flow) -> bool:
    """The input of `forward`, or a buffer."""
    method = parameter.site.parent.node
    assert isinstance(method, tree.FunctionDef)
    if members.class_of_self(parameter.site):
        is_one = parameter.field_name == "device" or _is_a_buffer(parameter.site.parent.parent, parameter.field_name)
    else:
        is_one = (
            method.name == "forward" and method.parameters[1:2] == [parameter.node] and is_of_a_tensor(parameter.part)
        )
    return is_one and is_in_a_module(slicer, parameter.site)


def is_given_to_forward(slicer: Slicer, origin: Flow) -> bool:
    """An entry of any of its arguments, such as `features["mask"]`. A bare argument may as well be a number."""
    is_an_entry = isinstance(origin.node, tree.Parameter) and bool(origin.part) and isinstance(origin.part[0], str)
    is_forwards = is_an_entry and getattr(origin.site.parent.node, "name", None) == "forward"
    return is_forwards and is_of_a_tensor(origin.part) and is_in_a_module(slicer, origin.site)


def _is_a_buffer(cls: Site, name: str | None) -> bool:
    names = (argument(each, 0, "name") for each in cls.code.calls_of("register_buffer"))
    return bool(name) and any(not isinstance(each, tree.Constant) or each.value == name for each in names)
