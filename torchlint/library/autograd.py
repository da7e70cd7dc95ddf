"""Backward passes, and what changes whether or how a gradient reaches a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Scene, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Obj, Value, certainty, options
from torchlint.library import tables
from torchlint.library.places import cases
from torchlint.library.timeline import Act, record
from torchlint.library.traits import (
    UNTRACKED,
    Gradient,
    GradientFault,
    Graph,
    NoGrad,
    Operation,
    derived,
    leaf,
    with_fault,
)
from torchlint.library.world import State, world
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_of


@dataclass(frozen=True)
class GraphCut(Event):
    """A backward pass doesn't get past the scene's operation."""

    guard: Guard
    backward: Scene
    trace: Trace
    raises: bool


@dataclass(frozen=True)
class SavedValueOverwritten(Event):
    guard: Guard
    backward: Scene
    trace: Trace


@dataclass(frozen=True)
class CheckpointWithoutGradient(Event):
    guard: Guard
    backward: Scene
    trace: Trace


@dataclass(frozen=True)
class GraphReused(Event):
    guard: Guard
    freed_guard: Guard
    made: Site
    freed: Site


@dataclass(frozen=True)
class LeafOverwritten(Event):
    guard: Guard
    gradient: Gradient


@dataclass(frozen=True)
class InferenceTensorSaved(Event):
    guard: Guard
    gradient: Gradient
    written: Site | None


@dataclass(slots=True, eq=False)
class _Freed(Value):
    site: Site


def is_grad_enabled(m: Machine) -> Guard:
    """When autograd is known to be on."""
    return m.when(world(m).cell(State.GRAD_MODE), lambda mode: certainty(mode is ABSENT))


def is_grad_disabled(m: Machine) -> Guard:
    return m.when(world(m).cell(State.GRAD_MODE), lambda mode: certainty(isinstance(mode, NoGrad)))


def through_weights(m: Machine, weights: Value, inputs: Sequence[Value], site: Site) -> Value:
    """The gradient of a layer's output."""

    def saving(gradient: Value) -> Value:
        if not (isinstance(gradient, Gradient) and gradient.is_tracked):
            return gradient
        return Gradient(True, (Note(site, "autograd tracks this result"),), frozenset([Graph(m, site)]))

    return derived(m, site, m.replace(m.narrow(weights), saving), *inputs)


def save_for_backward(m: Machine, weights: Value, given: Value, written: Site | None, site: Site) -> None:
    for guard, gradient in cases(m, given, Gradient):
        if gradient.is_inference:
            trains = m.when(weights, lambda each: certainty(isinstance(each, Gradient) and each.is_tracked))
            m.emit(
                InferenceTensorSaved(
                    m.scene(site), m.logic.all_of(guard, trains, is_grad_enabled(m)), gradient, written
                )
            )


def backward(m: Machine, loss: Value, operation: Operation | None, call: Call, first_option: int = 0) -> None:
    """`loss` is a gradient, and `step` the last operation that made the loss."""
    scene = m.scene(call.site)
    keeps = [call.argument(first_option + i, name, FALSE) for i, name in ((1, "retain_graph"), (2, "create_graph"))]
    frees = -m.logic.any_of(*map(m.truth, [*keeps, call.keywords.get("retain_variables", FALSE)]))
    graphs: set[Graph] = set()
    for guard, gradient in cases(m, loss, Gradient):
        graphs |= gradient.graphs
        if gradient.cut and (gradient.is_tracked is False or gradient.is_leaf):
            m.emit(GraphCut(gradient.cut, guard, scene, gradient.trace, raises=not gradient.is_tracked))
        else:
            for fault in sorted(gradient.faults, key=lambda fault: fault.scene.site.node.start):
                m.emit(_consequence(fault, guard, scene))
        for graph in sorted(gradient.graphs, key=lambda graph: graph.serial):
            for freed_guard, freed in cases(m, graph.cell(State.GRADIENT), _Freed):
                m.emit(GraphReused(scene, guard, freed_guard, graph.site, freed.site))
            with m.assuming(m.logic.both(guard, frees)):
                m.write(graph, State.GRADIENT, _Freed(call.site))
    world(m).trains_at_top_level |= not m.importer.in_entry_points
    record(m, Act.BACKWARD, call.site, step=operation, graphs=frozenset(graphs))


def _consequence(fault: GradientFault, guard: Guard, backward: Scene) -> Event:
    if fault.kind == "cut":
        return GraphCut(fault.scene, guard, backward, fault.trace, raises=False)
    kind = SavedValueOverwritten if fault.kind == "overwritten" else CheckpointWithoutGradient
    return kind(fault.scene, guard, backward, fault.trace)


def change_in_place(m: Machine, tensor: Obj, operation: Operation | None, site: Site, sources: Sequence[Value]) -> None:
    before = m.narrow(tensor.cells[State.GRADIENT])
    for guard, gradient in cases(m, before, Gradient):
        if gradient.is_tracked and gradient.views_a_leaf:
            m.emit(LeafOverwritten(m.scene(site), m.logic.both(guard, is_grad_enabled(m)), gradient))
            return
    if is_grad_disabled(m) == ALWAYS:
        return
    after = derived(m, site, before, *sources)
    is_tracked = all(isinstance(each, Gradient) and each.is_tracked for each in options(before))
    if operation and not operation.is_a_copy and operation.name in tables.SAVES_ITS_RESULT and is_tracked:
        saved = Note(operation.site, f"`{operation.name}` saves this result for the backward pass")
        after = with_fault(m, after, GradientFault("overwritten", m.scene(site), (saved,)))
    m.write(tensor, State.GRADIENT, after)


def set_requires_grad(m: Machine, tensor: Obj, flag: Value, site: Site) -> None:
    def switched_on(gradient: Value) -> Value:
        if not isinstance(gradient, Gradient) or gradient.is_tracked is not False:
            return gradient
        return restarted(gradient, Note(site, "starts a new graph here"))

    on = m.replace(m.narrow(tensor.cells[State.GRADIENT]), switched_on)
    m.write(tensor, State.GRADIENT, m.either(m.truth(flag), on, UNTRACKED))


def restarted(gradient: Value, note: Note) -> Gradient:
    """A new leaf, which remembers where its values left a graph."""
    fresh = leaf(note)
    if isinstance(gradient, Gradient):
        fresh.cut, fresh.faults, fresh.trace = gradient.cut, gradient.faults, (*gradient.trace, note)
    return fresh


def accumulate(m: Machine, gradient: Value, site: Site) -> None:
    """A `+=` in a loop."""
    for guard, known in cases(m, gradient, Gradient) if _spans_the_batches(m, site) else ():
        if known.graphs and m.logic.both(guard, is_grad_enabled(m)) != NEVER:
            with m.assuming(m.logic.both(guard, is_grad_enabled(m))):
                record(m, Act.ACCUMULATE, site, graphs=known.graphs)


@per_source
def _is_assigned_in(source: Source, loop: tree.Node, name: str) -> bool:
    return any(isinstance(each, tree.Assign) for each in bindings_of(source, loop, name))


def _spans_the_batches(m: Machine, site: Site) -> bool:
    """The sum is carried from pass to pass of a loop over data."""
    match site.node, m.frame.loops[-1].site.node if m.frame.loops and not world(m).model_calls else None:
        case tree.AugAssign(tree.Name(name)), tree.For(_, iterable) as loop:
            starts_anew = _is_assigned_in(site.source, loop, name)
            return not starts_anew and "range" not in site.source.mentions(iterable)
    return False


def touch_gradients(m: Machine) -> Value:
    """The code reads or writes `.grad` itself."""
    record(m, Act.UNSEEN, m.statement, name="gradients")
    return UNKNOWN
