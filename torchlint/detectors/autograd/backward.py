"""What a backward pass runs into, and what autograd refuses before it."""

from __future__ import annotations

from torchlint.flow.events import Event, Scene, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import IN_PLACE, Assigned, Called, Combined
from torchlint.library.facts.gradients import Freed, Gradient, GradientFault, is_grad_enabled
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor


class GraphCut(Event):
    """A backward pass doesn't get past the scene's operation."""

    guard: Guard
    backward: Scene
    trace: Trace
    raises: bool


class SavedValueOverwritten(Event):
    guard: Guard
    backward: Scene
    trace: Trace


class CheckpointWithoutGradient(Event):
    guard: Guard
    backward: Scene
    trace: Trace


class GraphReused(Event):
    guard: Guard
    freed_guard: Guard
    made: Site
    freed: Site


class LeafOverwritten(Event):
    guard: Guard
    gradient: Gradient


class InferenceTensorSaved(Event):
    guard: Guard
    gradient: Gradient
    written: Site | None


def _backward(m: Machine, event: Called) -> None:
    loss = event.receiver
    if loss is None or isinstance(loss, Module):
        return
    scene = m.scene(event.call.site)
    for guard, gradient in cases(m, state_of(m, loss, State.GRADIENT), Gradient):
        if gradient.cut and (gradient.is_tracked is False or gradient.is_leaf):
            m.emit(GraphCut(gradient.cut, guard, scene, gradient.trace, raises=not gradient.is_tracked))
        else:
            for fault in sorted(gradient.faults, key=lambda fault: fault.scene.site.node.start):
                m.emit(_consequence(fault, guard, scene))
        for graph in sorted(gradient.graphs, key=lambda graph: graph.serial):
            for freed_guard, freed in cases(m, graph.cell(State.GRADIENT), Freed):
                m.emit(GraphReused(scene, guard, freed_guard, graph.site, freed.site))


def _consequence(fault: GradientFault, guard: Guard, backward: Scene) -> Event:
    if fault.kind == "cut":
        return GraphCut(fault.scene, guard, backward, fault.trace, raises=False)
    kind = SavedValueOverwritten if fault.kind == "overwritten" else CheckpointWithoutGradient
    return kind(fault.scene, guard, backward, fault.trace)


def _changed_in_place(m: Machine, event: Assigned) -> None:
    for guard, gradient in cases(m, event.owner.gradient, Gradient) if isinstance(event.owner, Tensor) else ():
        if gradient.is_tracked and gradient.views_a_leaf:
            m.emit(LeafOverwritten(m.scene(event.site), m.logic.both(guard, is_grad_enabled(m)), gradient))
            return


def _saved_by_a_layer(m: Machine, event: Combined) -> None:
    layer, given = event.inputs[0].value, event.inputs[1]
    if not isinstance(layer, Module) or not layer.needs_own_dtype:
        return
    for guard, gradient in cases(m, state_of(m, given.value, State.GRADIENT), Gradient):
        if gradient.is_inference:
            trains = m.when(
                layer.cell(State.GRADIENT), lambda each: certainty(isinstance(each, Gradient) and each.is_tracked)
            )
            saves = m.logic.all_of(guard, trains, is_grad_enabled(m))
            m.emit(InferenceTensorSaved(m.scene(event.site), saves, gradient, given.site))


def register(registry: Registry) -> None:
    registry.on(Called, _backward, "backward")
    registry.on(Assigned, _changed_in_place, IN_PLACE)
    registry.on(Combined, _saved_by_a_layer, "layer")
