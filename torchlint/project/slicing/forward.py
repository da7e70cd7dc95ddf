"""Forward slices: from an expression to all those that may have its value, and the places that use it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.flow.values.classes import READ_THE_FRAME
from torchlint.library.core.specs import spec_of
from torchlint.project.callers import nearest_references
from torchlint.project.slicing import calls, members
from torchlint.project.slicing.backward import MAX_STEPS, Slicer, library_method
from torchlint.project.slicing.flows import ANY, Field, Flow, Part, access_path, argument, key_of, may_match
from torchlint.project.variables import is_stored_to, variables_of
from torchlint.source import tree
from torchlint.source.references import dotted_names
from torchlint.source.uses import attributes_named, names_in


class Lost(NamedTuple):
    """The value goes where it can't be followed."""

    flow: Flow


_Steps = Iterator[Flow | Lost]


def uses(slicer: Slicer, start: Flow, aliases: Callable[[Flow], list[Flow]], until: Site | None = None) -> _Steps:
    """Each expression that may have the value, nearest first. `part` says where in it the value is.

    `aliases` adds those that the caller knows to be the same value, such as `model.eval()`. What only happens
    after `until`, in its function, is left out.
    """
    seen = {start}
    for flow in (pending := [start]):
        yield flow if len(seen) < MAX_STEPS else Lost(flow)
        for each in (*aliases(flow), *_onward(slicer, flow)) if len(seen) < MAX_STEPS else ():
            if isinstance(each, Lost):
                yield each
            elif each not in seen and not (until and _comes_after(each.site, until)):
                seen.add(each)
                pending.append(each)


def _comes_after(site: Site, other: Site) -> bool:
    source = site.source
    if source is not other.source or source.scope(site.node) is not source.scope(other.node):
        return False
    loops = (each for each in source.ancestors(other.node) if isinstance(each, tree.For | tree.While))
    return site.node.end >= other.node.end and not any(site.node.end <= each.end for each in loops)


def _onward(slicer: Slicer, flow: Flow) -> _Steps:
    node, part, parent = flow.node, flow.part, flow.site.parent.node
    match parent:
        case tree.Attribute(value) | tree.Subscript(value) if value is node and part:
            if all(may_match(each, part[0]) for each in key_of(parent)):
                yield flow.at(parent, part[len(key_of(parent)) :])
            elif isinstance(parent, tree.Attribute) and not isinstance(part[0], Field):
                yield from _container_method(flow, parent)
        case tree.IfExp(_, test) if test is not node:
            yield flow.at(parent)
        case tree.BoolOp() | tree.Starred():
            yield flow.at(parent)
        case tree.Display(_, items) if not is_stored_to(flow.source, parent):
            is_counted = not any(isinstance(each, tree.Starred) for each in items)
            index = parent.children().index(node) if is_counted else ANY
            yield flow.at(parent, (index, *part[isinstance(node, tree.Starred) :]))
        case tree.DictDisplay(keys, values) if node in values:
            key = keys[values.index(node)]
            name = key.value if isinstance(key, tree.Constant) and isinstance(key.value, str | int) else ANY
            yield flow.at(parent, (name, *part) if key else part)
        case tree.Comprehension():
            yield flow.at(parent, (ANY, *part))
        case tree.Assign(targets, _, value) if value is node:
            for target in targets:
                yield from _assigned(slicer, flow, target, part)
        case tree.Walrus(target, value) if value is node:
            yield from (flow.at(parent), *_assigned(slicer, flow, target, part))
        case tree.For(target, iterable) | tree.Clause(target, iterable) if iterable is node and part:
            yield from _assigned(slicer, flow, target, part[1:])
        case tree.Return():
            yield from _returned(slicer, flow)
        case tree.Argument():
            yield from _passed(slicer, flow, parent)
        case tree.Yield() | tree.Parameter() | tree.WithItem() | tree.AugAssign() | tree.Binary():
            yield Lost(flow)


def _container_method(flow: Flow, method: tree.Attribute) -> _Steps:
    call = flow.source.parents[method]
    if method.name in ("values", "copy", "items", "get", "pop"):
        own: Part = {"items": (ANY, 1), "get": (), "pop": ()}.get(method.name, (ANY,))
        yield flow.at(call, (*own, *flow.part[1:]))


def _assigned(slicer: Slicer, flow: Flow, target: tree.Node, part: Part) -> _Steps:
    if isinstance(target, tree.Display):
        has_a_star = any(isinstance(each, tree.Starred) for each in target.items)
        for index, item in enumerate(target.items) if part else ():
            if isinstance(item, tree.Starred):
                yield from _assigned(slicer, flow, item.value, (ANY, *part[1:]))
            elif has_a_star or may_match(index, part[0]):
                yield from _assigned(slicer, flow, item, part[1:])
        return
    root, path = access_path(target)
    if not isinstance(root, tree.Name):
        yield Lost(flow)
        return
    is_given = any(isinstance(each, tree.Parameter) for each in variables_of(flow.source).bindings(root, root.id))
    if path and isinstance(path[0], Field) and (cls := members.class_of_receiver(flow.site.at(root))):
        yield from _kept(slicer, flow, cls, path[0].name, (*path[1:], *part))
    elif path and (is_given or any(isinstance(each, Field) for each in path)):  # in an object that others hold too
        yield Lost(flow)
    else:
        yield from _variable(slicer, flow, root, (*path, *part))


def _variable(slicer: Slicer, flow: Flow, variable: tree.Name, part: Part) -> _Steps:
    source, variables = flow.source, variables_of(flow.source)
    owner = variables.owner(variable, variable.id)
    around = source.ancestors(variable)
    if comprehension := next((source.parents[each] for each in around if isinstance(each, tree.Clause)), None):
        yield from (
            flow.at(each, part) for each in names_in(source, comprehension, variable.id) if each is not variable
        )
    elif isinstance(owner, tree.ClassDef) or (owner is source.module and variables.has_unreadable_code):
        yield Lost(flow)
    else:
        outer = flow.calls if owner is source.scope(variable) else ()  # other calls share a global
        yield from (flow.to(Site(source, each), part, outer) for each in variables.reads(owner, variable.id))
    users, is_all = slicer.project.few_users(source, variable.id) if owner is source.module else ([], True)
    yield from () if is_all else [Lost(flow)]
    for user in users:
        mentions = (*names_in(user, user.module, variable.id), *attributes_named(user, variable.id))
        yield from (flow.to(Site(user, each), part) for each in mentions if dotted_names(user, each))


def _kept(slicer: Slicer, flow: Flow, cls: Site, name: str, part: Part) -> _Steps:
    """In an attribute of `self`. A module, or an object with a library's base, may do anything to what it holds."""
    family = [*members.ancestry(slicer, cls).classes, *members.subclasses(slicer, cls)]
    if any(members.ancestry(slicer, each).libraries or _lists_its_attributes(each) for each in family):
        yield Lost(flow)
        return
    users, is_all = slicer.project.few_users(cls.source, f".{name}")
    yield from () if is_all else [Lost(flow)]
    for source in dict.fromkeys([*(each.source for each in family), *users]):
        for read in (Site(source, each) for each in attributes_named(source, name) if not is_stored_to(source, each)):
            if _may_be_on(slicer, read, family):
                yield flow.to(read, part)


def _lists_its_attributes(cls: Site) -> bool:
    """Whether it reaches some by a name that isn't written out."""
    code, source = cls.code, cls.source
    reads = (source.parents[each] for each in code.references("builtins.getattr"))
    names = (
        argument(each, 1)
        for each in reads
        if isinstance(each, tree.Call) and each.arguments and members.class_of_receiver(cls.at(each.arguments[0].value))
    )
    has_a_dict = any(
        cls.node.start <= each.start < cls.node.end
        for each in attributes_named(source, "__dict__")
        if members.class_of_receiver(cls.at(each.value))
    )
    return has_a_dict or code.refers_to("builtins.vars") or any(not isinstance(each, tree.Constant) for each in names)


def _may_be_on(slicer: Slicer, read: Site, family: list[Site]) -> bool:
    assert isinstance(read.node, tree.Attribute)
    for holder, library in slicer.origins(Flow(read.at(read.node.value))):
        classes = (not library and members.classes_made(slicer, holder)) or []
        own = members.class_of_self(holder.site) if isinstance(holder.node, tree.Parameter) else None
        known = [] if holder.part else [own] if own else classes
        if not library and (not known or any(each in family for each in known)):
            return True
    return False


def _returned(slicer: Slicer, flow: Flow) -> _Steps:
    function = flow.site.at(flow.source.scope(flow.node))
    if flow.calls and function in calls.functions_called(slicer, Flow(flow.calls[-1])):
        yield flow.to(flow.calls[-1], flow.part, flow.calls[:-1])
        return
    if not calls.runs_as_written(slicer, function) or isinstance(function.parent.node, tree.Lambda):
        yield Lost(flow)
        return
    mentions, is_all = nearest_references(slicer.project, function)
    if not mentions or not is_all:
        yield Lost(flow)
    for mention in mentions:
        if getattr(mention.parent.node, "func", None) is not mention.node:
            yield Lost(flow.to(mention, ()))
        elif {None, function} & set(calls.functions_called(slicer, Flow(mention.parent))):
            yield flow.to(mention.parent, flow.part)


def _passed(slicer: Slicer, flow: Flow, given: tree.Argument) -> _Steps:
    call = flow.at(flow.source.parents[given], ())
    if not isinstance(call.node, tree.Call):
        return
    match call.node:
        case tree.Call(tree.Attribute(tree.Name() as holder, "append" | "add")):
            yield from _assigned(slicer, flow, holder, (ANY, *flow.part))
            return
        case tree.Call(tree.Attribute(tree.Constant(), "format")):
            return
    for callee, function in zip(slicer.callees(call), calls.functions_called(slicer, call), strict=True):
        parameter = function and calls.parameter_for(function, call.site, given)
        if (
            function
            and parameter
            and calls.runs_as_written(slicer, function)
            and not function.code.refers_to(*READ_THE_FRAME)
        ):
            reads = variables_of(function.source).reads(function.node, parameter.name)
            yield from (flow.to(function.at(each), flow.part, (*flow.calls, call.site)) for each in reads)
        elif name := library_method(callee):
            yield from _given_to_a_library(flow, call, name)
        elif not isinstance(callee.flow.node, tree.Constant):
            yield Lost(flow)


def _given_to_a_library(flow: Flow, call: Flow, name: str) -> _Steps:
    spec = spec_of(name)
    if spec.stands_for_input or spec.returns == "input" or spec.model == "adapted model":
        yield flow.at(call.node)
    elif name in ("builtins.enumerate", "builtins.zip") and flow.part:
        yield flow.at(call.node, (ANY, ANY, *flow.part[1:]))
    elif name == "builtins.dict" and (keyword := getattr(flow.site.parent.node, "keyword", None)):
        yield flow.at(call.node, (keyword, *flow.part))
    elif not (spec.arguments == "unchanged" or spec.keeps_places) or name in (
        "builtins.dict",
        "builtins.setattr",
        "builtins.next",
    ):
        yield Lost(flow)
