"""The project's classes in a slice: their bases, and what defines each of their attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.project.slicing.definitions import at_end
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, visible_bindings
from torchlint.source.uses import attributes_named, bindings_of, nodes_of

if TYPE_CHECKING:
    from torchlint.project.index import Project
    from torchlint.project.slicing.backward import Origin, Slicer

_MAX_SUBCLASSES = 12
_ADD_NOTHING = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")


class Ancestry(NamedTuple):
    classes: list[Site]  # the project's, in the order of lookup
    libraries: list[str]  # the other bases, with "?" for one that can't be told

    @property
    def is_a_module(self) -> bool:
        return any(spec_of(each).instance not in (None, "trainer") for each in self.libraries)


def ancestry(slicer: Slicer, cls: Site) -> Ancestry:
    return slicer.project.fact(_ancestry, slicer, cls)


def _ancestry(project: Project, slicer: Slicer, cls: Site) -> Ancestry:
    found = Ancestry([cls], [])
    for each in found.classes:
        assert isinstance(each.node, tree.ClassDef)
        bases = (base.value for base in each.node.arguments if not base.keyword)
        for base in (each.at(base.value if isinstance(base, tree.Subscript) else base) for base in bases):
            for flow, library in slicer.origins(Flow(base)):
                if isinstance(flow.node, tree.ClassDef):
                    found.classes.extend({flow.site}.difference(found.classes))
                elif library not in _ADD_NOTHING:
                    found.libraries.append(library or "?")
    return found


def subclasses(slicer: Slicer, cls: Site) -> list[Site]:
    return [] if slicer.stays_local else slicer.project.fact(_subclasses, slicer, cls)


def _subclasses(project: Project, slicer: Slicer, cls: Site) -> list[Site]:
    found = [cls]
    for base in found:
        assert isinstance(base.node, tree.ClassDef)
        name = base.node.name
        for source in (base.source, *project.few_users(base.source, name)[0]) if len(found) <= _MAX_SUBCLASSES else ():
            classes = (Site(source, each) for each in nodes_of(source, tree.ClassDef))
            named = (each for each in classes if name in each.text.partition(":")[0])
            found += [each for each in named if each not in found and base in ancestry(slicer, each).classes]
    return found[1:]


def class_of_self(parameter: Site) -> Site | None:
    """The class, if this is the parameter through which its method gets the instance, or the class itself."""
    source, method = parameter.source, parameter.parent.node
    cls = source.parents.get(method)
    is_first = isinstance(method, tree.FunctionDef) and method.parameters[0] is parameter.node
    is_bound = is_first and isinstance(cls, tree.ClassDef) and not is_decorated(parameter.parent, "staticmethod")
    return parameter.at(cls) if is_bound and cls else None


def class_of_receiver(name: Site) -> Site | None:
    """The same for an expression, if it is that parameter."""
    bound = visible_bindings(name.source, name.node) if isinstance(name.node, tree.Name) else ()
    return next((class_of_self(name.at(each)) for each in bound if isinstance(each, tree.Parameter)), None)


def class_called(callee: Flow) -> Site | None:
    """The class of which a call of this makes an instance: itself, or that of a class method's `cls`."""
    if callee.part:
        return None
    if isinstance(callee.node, tree.Parameter) and is_decorated(callee.site.parent, "classmethod"):
        return class_of_self(callee.site)
    return callee.site if isinstance(callee.node, tree.ClassDef) else None


def classes_made(slicer: Slicer, call: Flow) -> list[Site] | None:
    """None unless it is a call, and can only be one of the project's classes."""
    is_a_call = isinstance(call.node, tree.Call) and not call.part
    classes = [class_called(each.flow) for each in slicer.callees(call)] if is_a_call else [None]
    return None if None in classes else [each for each in classes if each]


def class_of_super(call: Site) -> Site | None:
    match call.node:
        case tree.Call(tree.Name("super")):
            around = (each for each in call.source.ancestors(call.node) if isinstance(each, tree.ClassDef))
            return next(map(call.at, around), None)
    return None


def is_decorated(function: Site, *names: str) -> bool:
    written = (Code(function.source, each) for each in getattr(function.node, "decorators", ()))
    return any(each.refers_to(name if "." in name else f"builtins.{name}") for each in written for name in names)


def methods_of(cls: Site) -> list[Site]:
    return [cls.at(each) for each in getattr(cls.node, "body", ()) if isinstance(each, tree.FunctionDef)]


def method(slicer: Slicer, cls: Site, name: str) -> Site | None:
    defined = (each for owner in ancestry(slicer, cls).classes for each in reversed(methods_of(owner)))
    return next((each for each in defined if getattr(each.node, "name", None) == name), None)


def annotated_classes(slicer: Slicer, parameter: Site) -> list[Site]:
    annotation = getattr(parameter.node, "annotation", None)
    origins = slicer.origins(Flow(parameter.at(annotation))) if isinstance(annotation, tree.Name) else []
    return [flow.site for flow, _ in origins if isinstance(flow.node, tree.ClassDef)]


def of_class(slicer: Slicer, flow: Flow, classes: list[Site] | None = None) -> list[Flow | Origin]:
    """What a class's body gives the attribute that `flow` asks for."""
    name, rest = str(flow.field_name), flow.part[1:]
    for cls in ancestry(slicer, flow.site).classes if classes is None else classes:
        if found := at_end(cls.source, cls.node, name, rest):
            return list(slicer.defined(flow.to(cls, rest), found))
    return []


def of_instance(slicer: Slicer, flow: Flow, cls: Site, is_inherited: bool = False) -> list[Flow | Origin]:
    """The same for an instance: `flow` is at the call that makes it, or at a parameter that gets it."""
    classes = ancestry(slicer, cls).classes[is_inherited:]
    named = (
        each for owner in classes for each in methods_of(owner) if getattr(each.node, "name", None) == flow.field_name
    )
    if getter := next(filter(_is_a_property, named), None):  # what is assigned goes through its setter
        return _unless_a_property(flow.to(getter, flow.part[1:]))
    found = _stored(slicer, flow, classes) or _given_as_a_field(flow, classes) or of_class(slicer, flow, classes)
    is_exact = isinstance(flow.node, tree.Call)
    if not is_exact and all(isinstance(each, Flow) and _is_abstract(each.site) for each in found):
        below = subclasses(slicer, cls) if found or not ancestry(slicer, cls).libraries else []
        own = (_stored(slicer, flow, [each]) or of_class(slicer, flow, [each]) for each in below)
        found = [each for values in own for each in values] or found
    return [value for each in found for value in _unless_a_property(each)]


def _is_abstract(function: Site) -> bool:
    body = function.node.body if isinstance(function.node, tree.FunctionDef) else None
    return body is not None and all(
        isinstance(each, tree.Raise | tree.Pass) or isinstance(getattr(each, "value", None), tree.Constant)
        for each in body
    )


def _is_a_property(function: Site) -> bool:
    return is_decorated(function, "property", "functools.cached_property")


def _unless_a_property(member: Flow | Origin) -> list[Flow | Origin]:
    if not isinstance(member, Flow) or not _is_a_property(member.site):
        return [member]
    returns = (each for each in member.node.walk() if isinstance(each, tree.Return))
    return [member.at(each.value) for each in returns if each.value]


def _stored(slicer: Slicer, flow: Flow, classes: list[Site]) -> list[Flow | Origin]:
    found: list[Flow | Origin] = []
    for each in (cls.at(method) for cls in classes for method in _methods_with(*cls, str(flow.field_name))):
        function = each.node
        assert isinstance(function, tree.FunctionDef)
        definitions = at_end(each.source, function, function.parameters[0].name, flow.part)
        is_called_here = function.name == "__init__" and isinstance(flow.node, tree.Call)
        is_entered = is_called_here and each == method(slicer, classes[0], "__init__") and not class_of_super(flow.site)
        there = flow.to(each, flow.part, (*flow.calls, flow.site) if is_entered else ())
        found += slicer.defined(there, [own for own in definitions if own.target])
    return found


@per_source
def _methods_with(source: Source, cls: tree.Node, attribute: str) -> list[tree.Node]:
    """Those that have a `self`, and name this attribute."""
    methods = dict.fromkeys(source.scope(each) for each in attributes_named(source, attribute))
    own = (each for each in methods if isinstance(each, tree.FunctionDef) and source.parents[each] is cls)
    bound = [each for each in own if each.parameters and class_of_self(Site(source, each.parameters[0]))]
    return sorted(bound, key=lambda each: each.start)


def _given_as_a_field(flow: Flow, classes: list[Site]) -> list[Flow | Origin]:
    """Of a dataclass or a named tuple."""
    if not isinstance(flow.node, tree.Call) or any(bindings_of(*each, "__init__") for each in classes):
        return []
    statements = (each for cls in reversed(classes) for each in getattr(cls.node, "body", ()))
    names = [getattr(each.targets[0], "id", None) for each in statements if getattr(each, "annotation", None)]
    given = argument(flow.node, names.index(flow.field_name), flow.field_name) if flow.field_name in names else None
    return [flow.at(given, flow.part[1:])] if given else []
