"""Where data from the CPU first meets an operand from elsewhere, along a forward slice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint.detectors.devices.distant_places import off_the_cpu
from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.detectors.questions import Question
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.devices import Placement
from torchlint.library.tensor.conversions import CASTS
from torchlint.library.tensor.tensors import tensor_method
from torchlint.project.index import Project
from torchlint.project.placement.data import locate
from torchlint.project.placement.models import is_a_move
from torchlint.project.slicing.backward import Slicer, slicer_of
from torchlint.project.slicing.flows import ANY, Flow, argument
from torchlint.project.slicing.forward import uses
from torchlint.source import tree
from torchlint.source.references import dotted_names

_KEEP_AN_AXIS = ("elementwise", "same values", "unsqueeze", "reshape", "detach", "fill", "integer cast", "functional")
_NEED_ONE_DEVICE = ("pointwise", "strict", "weighted functional", "loss")
_ARITHMETIC = ("+", "-", "*", "/", "@", "&", "|")
_MODELS = {"torch.where": "pointwise", "einops.rearrange": "reshape", "einops.repeat": "reshape"}  # as slices see them
_COMPARISONS = ("<", "<=", ">", ">=")


class Meeting(NamedTuple):
    use: Flow
    operation: Site
    other: Site
    elsewhere: Placement

    def event(self, question: Question, on_the_cpu: Placement, has_gpu: Guard) -> DevicesMet:
        """It is reported where the data leaves the checked file, if it does."""
        source = question.scene.site.source
        last = next(each for each in self.use.route() if each.source is source)
        is_here = self.operation.source is source
        operands = Operand(last.site, ALWAYS, on_the_cpu, False), Operand(self.other, has_gpu, self.elsewhere, False)
        scene = question.settled(self.operation if is_here else last.site)
        return DevicesMet(scene, *operands, None if is_here else self.operation, False, False)


def first_meeting(project: Project, start: Flow, maker: Site) -> Meeting | None:
    """`start` has what a factory or a loader, its `maker`, has put on the CPU."""
    slicer = slicer_of(project)
    for use in (each for each in uses(slicer, start, lambda each: _derived(slicer, each)) if isinstance(each, Flow)):
        for operation, other in _meetings(slicer, use):
            own = locate(slicer, Flow(use.site, use.part, use.calls))
            is_this = any(each.site == maker for each in (*own.made, *own.batches))
            if not is_this or own.on_a_device or own.with_a_module or own.may_have_moved or own.may_be_a_scalar:
                continue
            if elsewhere := off_the_cpu(project, operation, Flow(other, (), use.calls), is_computed_with=True):
                return Meeting(use, operation, other, elsewhere)
    return None


def _derived(slicer: Slicer, flow: Flow) -> list[Flow]:
    """What is computed from a tensor alone, and has an axis if that has."""
    if flow.part:
        return []
    parent, outer = flow.site.parent.node, flow.source.parents.get(flow.site.parent.node)
    match parent, outer:
        case tree.Attribute(_, name), tree.Call(func) as call if func is parent:
            is_a_cast = name in CASTS or (name == "to" and not is_a_move(slicer, flow.at(call)))
            if tensor_method(name).model == "split":
                return [flow.at(call, (ANY,))]
            return [flow.at(call)] if is_a_cast or tensor_method(name).model in _KEEP_AN_AXIS else []
        case tree.Argument(), tree.Call() as call if argument(call, 0) is flow.node and not _is_a_grid(
            flow.site.at(call)
        ):
            return [flow.at(call)] if _model_of(slicer, flow.at(call)) in _KEEP_AN_AXIS else []
        case tree.Argument(), tree.Call() as call if _is_a_grid(flow.site.at(call)):
            return [flow.at(call, (ANY,))]
        case tree.Subscript(value, index), _ if value is flow.node:
            keys = index.items if isinstance(index, tree.Display) else [index]
            return [flow.at(parent)] if any(isinstance(each, tree.Slice) for each in keys) else []
        case tree.Display(), tree.Argument() as given if isinstance(joined := flow.source.parents[given], tree.Call):
            return [flow.at(joined)] if _model_of(slicer, flow.at(joined)) == "join" else []
        case tree.Binary() | tree.Unary("-" | "~"), _:
            return [flow.at(parent)]
    return []


def _is_a_grid(call: Site) -> bool:
    return isinstance(call.node, tree.Call) and call.at(call.node.func).code.refers_to("torch.meshgrid")


def _model_of(slicer: Slicer, call: Flow) -> str | None:
    if call.site.method and call.site.receiver and not dotted_names(*call.site.receiver):
        return tensor_method(call.site.method).model
    names = [each.library for each in slicer.callees(call) if not isinstance(each.flow.node, tree.Call)]
    name = names[0] if len(names) == 1 else None
    return _MODELS.get(name) or spec_of(name).model if name else None


def _meetings(slicer: Slicer, use: Flow) -> Iterator[tuple[Site, Site]]:
    """Each operation that needs this and another operand on one device, with that operand."""
    if use.part:
        return
    site, parent = use.site, use.site.parent
    around = [parent.at(each) for each in site.source.ancestors(parent.node)[1:3]]
    match parent.node, [each.node for each in around]:
        case tree.Binary(left, operator, right) | tree.AugAssign(left, operator, right), _ if operator in _ARITHMETIC:
            yield parent, site.at(right if left is site.node else left)
        case tree.Compare([left, right], [operator]), _ if operator in _COMPARISONS:
            yield parent, site.at(right if left is site.node else left)
        case tree.Display(_, items), [tree.Argument(), tree.Call() as call]:
            if _model_of(slicer, use.at(call)) == "join":
                yield from ((around[1], site.at(each)) for each in items if each is not site.node)
        case tree.Argument() | tree.Attribute(), [tree.Call(func, arguments) as call, *_]:
            if _model_of(slicer, use.at(call)) in _NEED_ONE_DEVICE:
                operands = [
                    *([func.value] if isinstance(func, tree.Attribute) else []),
                    *(each.value for each in arguments),
                ]
                yield from ((around[0], site.at(each)) for each in operands if each is not site.node)
