"""A tensor that a module's method makes on the CPU, and that meets the module's data only further on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.detectors.devices.distant_places import off_the_cpu
from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.detectors.questions import Question, is_in_the_checked_file
from torchlint.flow.events import Analysis, Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.events import Placed
from torchlint.library.facts.devices import Placement
from torchlint.library.tensor.conversions import CASTS
from torchlint.library.tensor.tensors import tensor_method
from torchlint.project.devices import may_change_the_default_device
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


@dataclass(frozen=True, eq=False)
class _Made(Question):
    has_gpu: Guard
    placement: Placement

    def is_settled(self, analysis: Analysis) -> bool:
        made = (
            each.on_cpu.placement
            for each in analysis.events_of(DevicesMet)
            if each.elsewhere.placement.place.may_be_a_gpu
        )
        return self.placement.was_left or any(each.trace[0].site == self.scene.site for each in made)

    def answer(self, project: Project) -> Iterator[Event]:
        slicer, made = slicer_of(project), self.scene.site
        for use in uses(slicer, Flow(made), lambda each: _derived(slicer, each)):
            for operation, other in _meetings(slicer, use) if isinstance(use, Flow) else ():
                assert isinstance(use, Flow)
                own = locate(slicer, Flow(use.site, use.part, use.calls))
                is_this = any(each.site == made for each in own.made)
                if not is_this or own.on_a_device or own.with_a_module or own.may_have_moved or own.may_be_a_scalar:
                    continue
                elsewhere = off_the_cpu(project, operation, Flow(other, (), use.calls))
                if elsewhere and not project.fact(may_change_the_default_device):
                    yield self._met(use, operation, Operand(other, self.has_gpu, elsewhere, False))
                    return

    def _met(self, use: Flow, operation: Site, elsewhere: Operand) -> DevicesMet:
        """It is reported where it leaves the checked file, if it does."""
        source = self.scene.site.source
        last = next(each for each in use.route() if each.source is source)
        is_here = operation.source is source
        on_cpu = Operand(last.site, ALWAYS, self.placement, False)
        scene = self.settled(operation if is_here else last.site)
        return DevicesMet(scene, on_cpu, elsewhere, None if is_here else operation, False, False)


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
        case tree.Argument(), tree.Call() as call if argument(call, 0) is flow.node:
            return [flow.at(call)] if _model_of(slicer, flow.at(call)) in _KEEP_AN_AXIS else []
        case tree.Subscript(value, index), _ if value is flow.node:
            keys = index.items if isinstance(index, tree.Display) else [index]
            return [flow.at(parent)] if any(isinstance(each, tree.Slice) for each in keys) else []
        case tree.Binary() | tree.Unary("-" | "~"), _:
            return [flow.at(parent)]
    return []


def _model_of(slicer: Slicer, call: Flow) -> str | None:
    if call.site.method and call.site.receiver and not dotted_names(*call.site.receiver):
        return tensor_method(call.site.method).model
    names = [each.library for each in slicer.callees(call) if not isinstance(each.flow.node, tree.Call)]
    return spec_of(names[0]).model if len(names) == 1 and names[0] else None


def _meetings(slicer: Slicer, use: Flow) -> Iterator[tuple[Site, Site]]:
    """Each operation that needs this and another operand on one device, with that operand."""
    if use.part:
        return
    site, parent = use.site, use.site.parent
    around = [parent.at(each) for each in site.source.ancestors(parent.node)[1:3]]
    match parent.node, [each.node for each in around]:
        case tree.Binary(left, operator, right) | tree.AugAssign(left, operator, right), _ if operator in _ARITHMETIC:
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


def _placed(m: Machine, event: Placed) -> None:
    made = event.placement
    if isinstance(made, Placement) and made.takes_a_device and world(m).model_entry and not m.frame.caller:
        spec = spec_of(m.external_calls.get(event.site.node, ""))
        if _has_an_axis(event.site, spec) and is_in_the_checked_file(m, event.site):
            m.emit(_Made(m.scene(event.site), world(m).has(m, "cuda"), made))


def _has_an_axis(call: Site, spec: Spec) -> bool:
    """An empty tensor is a placeholder."""
    sizes = argument(call.node, 0) if isinstance(call.node, tree.Call) else None
    if sizes is None or spec.model not in ("sized factory", "shaped factory", "ranked factory"):
        return False
    items = sizes.items if isinstance(sizes, tree.Display) else [sizes]
    return bool(spec.rank) or (bool(items) and not any(getattr(each, "value", None) == 0 for each in items))


def register(registry: Registry) -> None:
    registry.on(Placed, _placed)
