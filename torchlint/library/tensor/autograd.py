"""Backward passes, and what changes whether or how a gradient reaches a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import ALWAYS, NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Obj, Value, options
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Detail, record
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Applied
from torchlint.library.facts.gradients import (
    UNTRACKED,
    Freed,
    Gradient,
    GradientFault,
    Graph,
    Operation,
    derived,
    is_grad_disabled,
    is_grad_enabled,
    restarted,
    with_fault,
)
from torchlint.library.facts.lookup import cases
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_of


def through_weights(m: Machine, weights: Value, inputs: Sequence[Value], site: Site) -> Value:
    """The gradient of a layer's output."""

    def saving(gradient: Value) -> Value:
        if not (isinstance(gradient, Gradient) and gradient.is_tracked):
            return gradient
        return Gradient(True, (Note(site, "autograd tracks this result"),), frozenset([Graph(m, site)]))

    return derived(m, site, m.replace(m.narrow(weights), saving), *inputs)


def backward(m: Machine, loss: Value, last: Operation | None, call: Call, first_option: int = 0) -> None:
    """`loss` is a gradient, and `last` the operation that made the loss."""
    keeps = [call.argument(first_option + i, name, FALSE) for i, name in ((1, "retain_graph"), (2, "create_graph"))]
    frees = -m.logic.any_of(*map(m.truth, [*keeps, call.keywords.get("retain_variables", FALSE)]))
    graphs: set[Graph] = set()
    for guard, gradient in cases(m, loss, Gradient):
        graphs |= gradient.graphs
        for graph in sorted(gradient.graphs, key=lambda graph: graph.serial):
            with m.assuming(m.logic.both(guard, frees)):
                m.write(graph, State.GRADIENT, Freed(call.site))
    world(m).trains_at_top_level |= not m.importer.in_entry_points
    batch_loss = last.site if last and last.name in ("loss", "model") else None
    record(m, Act.BACKWARD, call.site, batch_loss=batch_loss, graphs=frozenset(graphs))


def change_in_place(m: Machine, tensor: Obj, operation: Operation | None, site: Site, sources: Sequence[Value]) -> None:
    before = m.narrow(tensor.cells[State.GRADIENT])
    is_refused = any(each.is_tracked and each.views_a_leaf for _, each in cases(m, before, Gradient))
    if is_refused or is_grad_disabled(m) == ALWAYS:
        return
    after = derived(m, site, before, *sources)
    is_tracked = all(isinstance(each, Gradient) and each.is_tracked for each in options(before))
    if operation and not operation.is_a_copy and spec_of(f"torch.Tensor.{operation.name}").saves_result and is_tracked:
        saved = Note(operation.site, f"`{operation.name}` saves this result for the backward pass")
        after = with_fault(m, after, GradientFault("overwritten", m.scene(site), (saved,)))
    m.write(tensor, State.GRADIENT, after)


def ask_for_gradient(m: Machine, tensor: Value, flag: Value, site: Site) -> None:
    if flag is not FALSE:
        publish(m, Applied("requires_grad", [(tensor, None), (flag, None)], site))


def set_requires_grad(m: Machine, tensor: Obj, flag: Value, site: Site) -> None:
    def switched_on(gradient: Value) -> Value:
        if not isinstance(gradient, Gradient) or gradient.is_tracked is not False:
            return gradient
        return restarted(gradient, Note(site, "starts a new graph here"))

    ask_for_gradient(m, tensor, flag, site)
    on = m.replace(m.narrow(tensor.cells[State.GRADIENT]), switched_on)
    m.write(tensor, State.GRADIENT, m.either(m.truth(flag), on, UNTRACKED))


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
            return not starts_anew and not site.at(iterable).code.refers_to("builtins.range")
    return False


def touch_gradients(m: Machine) -> Value:
    """The code reads or writes `.grad` itself."""
    record(m, Act.UNSEEN, m.statement, detail=Detail.ONLY_GRADIENTS)
    return UNKNOWN


def _differentiate(m: Machine, call: Call) -> Value:
    record(m, Act.UNSEEN, call.site)
    return UNKNOWN


def register(registry: Registry) -> None:
    registry.function(_differentiate, "torch.autograd.backward", "torch.autograd.grad")
