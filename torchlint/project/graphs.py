"""Whether autograd tracks a value in a module's method, from all that it may be computed from."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Site
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of, usual_spelling
from torchlint.library.tensor.conversions import is_conversion
from torchlint.library.tensor.tensors import tensor_method
from torchlint.project.placement.holders import is_in_a_module
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer
from torchlint.project.slicing.calls import call_sites
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree
from torchlint.source.references import dotted_names

_MAX_FLOWS = 60
_MAX_CALLERS = 3
_SWITCH_AUTOGRAD = ("torch.no_grad", "torch.inference_mode", "torch.set_grad_enabled")
_DIFFERENTIABLE = ("elementwise", "same values", "unsqueeze", "reshape", "reduction", "pointwise")


def is_tracked_at(slicer: Slicer, site: Site, depth: int = _MAX_CALLERS) -> bool:
    """Whether `forward` gets here with autograd on."""
    method = site.at(site.source.scope(site.node))
    if _is_switched(site) or not isinstance(method.node, tree.FunctionDef) or not is_in_a_module(slicer, site):
        return False
    if method.node.name == "forward":
        return True
    return depth > 0 and any(is_tracked_at(slicer, each, depth - 1) for each in call_sites(slicer, method))


def _is_switched(site: Site) -> bool:
    around = site.source.ancestors(site.node)
    contexts = (each for node in around for each in (node.items if isinstance(node, tree.With) else ()))
    decorators = (each for node in around for each in getattr(node, "decorators", ()))
    return any(site.at(each).code.refers_to(*_SWITCH_AUTOGRAD) for each in (*contexts, *decorators))


def source_of_graph(slicer: Slicer, value: Flow) -> Site | None:
    """A parameter, a layer's call, or the input of a module that trains, from which the value has a graph."""
    seen = {value}
    for flow in (pending := [value]):
        for origin in slicer.origins(flow) if len(seen) < _MAX_FLOWS else ():
            steps = (each for each in origin.flow.route() if each.node is not each.source.module)
            if origin.flow.field_name or any(_is_switched(each.site) for each in steps):
                continue
            if _starts_a_graph(slicer, origin):
                return origin.flow.site
            fresh = [each for each in _operands(origin) if each not in seen]
            seen.update(fresh)
            pending += fresh
    return None


def _starts_a_graph(slicer: Slicer, origin: Origin) -> bool:
    flow, library = origin
    if isinstance(flow.node, tree.Parameter):
        method = flow.site.parent
        assert isinstance(method.node, tree.FunctionDef)
        is_the_input = method.node.name == "forward" and method.node.parameters[1:2] == [flow.node] and not flow.part
        # A module with nothing to train, such as a normalizer of observations, may only ever get raw data.
        return is_the_input and _trains(method.parent) and method.parent.code.refers_to("torch.nn.Parameter")
    if not isinstance(flow.node, tree.Call) or not is_in_a_module(slicer, flow.site):
        return False
    if library:
        return library == "torch.nn.Parameter" and _trains(_class_around(flow.site))
    if not flow.site.receiver or not members.class_of_receiver(flow.site.receiver):
        return False
    layers = (each.library for each in slicer.callees(flow))
    return all(each and spec_of(each).has_weight for each in layers) and _trains(_class_around(flow.site))


def _class_around(site: Site) -> Site:
    return next(site.at(each) for each in site.source.ancestors(site.node) if isinstance(each, tree.ClassDef))


def _trains(cls: Site) -> bool:
    return not cls.code.accesses("requires_grad", "requires_grad_") and not cls.code.passes("requires_grad")


def _operands(origin: Origin) -> Iterator[Flow]:
    """Those whose graph the result continues."""
    flow, library = origin
    match flow.node:
        case tree.Binary(left, _, right) | tree.AugAssign(left, _, right):
            yield from (flow.at(left, ()), flow.at(right, ()))
        case tree.Unary("-", operand):
            yield flow.at(operand, ())
        case tree.Call(_, [tree.Argument(tree.Lambda(function)), items]) if library == "builtins.map":
            yield from [flow.at(items.value)] if _hands_the_graph_on(flow.site.at(function)) else ()
        case tree.Call() if library:
            first = argument(flow.node, 0)
            yield from [flow.at(first, ())] if first and _is_differentiable(spec_of(library)) else ()
        case tree.Call(tree.Attribute(receiver, name)):
            if is_conversion(name) or _is_differentiable(tensor_method(name)):
                yield flow.at(receiver, ())


def _is_differentiable(spec: Spec) -> bool:
    keeps_floats = spec.dtype in (None, "input")
    return keeps_floats and (spec.model in _DIFFERENTIABLE or (spec.returns == "tensor" and spec.dtype == "input"))


def _hands_the_graph_on(function: Site) -> bool:
    """Whether a lambda is one differentiable call on its argument."""
    match function.node:
        case tree.FunctionDef(_, _, [own], [tree.Return(tree.Call(callee, [tree.Argument(tree.Name(given)), *_]))]) if (
            given == own.name
        ):
            names = dotted_names(function.source, callee)
            return bool(names) and all(_is_differentiable(spec_of(usual_spelling(each))) for each in names)
    return False
