"""Waits for a GPU and copies to one, that are repeated for every batch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Pass
from torchlint.library.conversions import read_conversion
from torchlint.library.fresh_moves import SENDS
from torchlint.library.modules import Module
from torchlint.library.places import Place, Placement, cases, off_the_cpu
from torchlint.library.tensors import ON_METHOD, Tensor
from torchlint.library.timeline import Act, Action, Timeline, identity, reviews
from torchlint.library.traits import Gradient
from torchlint.library.world import world
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_by_name, names_in

_WAITS = ("item", "tolist", "cpu")
_CHANGES_NOTHING = (*SENDS, "shape", "size", "dtype")


@dataclass(frozen=True)
class Crossing(Event):
    """Data goes between the CPU and `place`, in a loop. Whether that loop is hot is known only afterwards."""

    method: str
    passes: tuple[Pass, ...]
    guard: Guard
    place: Place
    trace: Trace


@dataclass(frozen=True)
class RepeatedCrossing(Event):
    crossing: Crossing
    batch: Note


@dataclass(frozen=True)
class SyncedInInnerLoop(RepeatedCrossing):
    pass


@dataclass(frozen=True)
class ConstantSentAgain(RepeatedCrossing):
    pass


def _observe(m: Machine, tensor: Tensor, name: str, call: Call) -> None:
    if name in _WAITS and len(m.passes) > 1 and not m.passes[-1].loop.is_unrolled:
        for guard, placement in cases(m, tensor.placement, Placement):
            if placement.place.kind != "cpu" and not _is_placed_in(m.passes[-1].loop.site, placement):
                m.emit(Crossing(m.scene(call.site), name, m.passes, guard, placement.place, placement.trace[-1:]))
    elif name in SENDS and m.passes and call.is_written and _is_constant(m, tensor, call.site):
        for guard, placement in cases(m, tensor.placement, Placement):
            for when, place in read_conversion(m, name, call)[1].targets if placement.place.kind == "cpu" else ():
                both = m.logic.both(guard, when)
                m.emit(Crossing(m.scene(call.site), name, m.passes, both, place, placement.trace[-1:]))


def _is_placed_in(loop: Site, placement: Placement) -> bool:
    """Then the tensor isn't there before the loop, to be fetched at once."""
    return any(loop.node in note.site.source.ancestors(note.site.node) for note in placement.trace[-1:])


def _is_constant(m: Machine, tensor: Tensor, move: Site) -> bool:
    """Whether every pass of the innermost loop sends the same values to the same place."""
    loop, receiver = m.passes[-1].loop.site, move.receiver
    # With no step it has been written in place, or it shares its memory with an array.
    if receiver is None or tensor.operation is None or not isinstance(loop.node, tree.For | tree.While):
        return False
    if not isinstance(tensor.gradient, Gradient) or tensor.gradient.is_tracked is not False:
        return False
    if loop.node not in move.source.ancestors(move.node):
        return False
    match receiver.node:
        case tree.Name(name):
            is_fixed = _is_only_sent(loop.source, loop.node, name)
        case tree.Call(_, [tree.Argument(tree.Display() as data), *_]) if tensor.operation.site == receiver:
            is_literal = all(isinstance(each, tree.Display | tree.Constant | tree.Unary) for each in data.walk())
            is_fixed = is_literal and m.external_calls.get(receiver.node) == "torch.tensor"
        case _:
            return False
    return is_fixed and bindings_by_name(loop.source, loop.node).keys().isdisjoint(move.source.mentions(move.node))


@per_source
def _is_only_sent(source: Source, loop: tree.Node, name: str) -> bool:
    """In the loop, and in the functions that it could call, which see the same variable."""
    functions = _functions_in(source, source.scope(loop))
    sharing = [each for each in functions if all(parameter.name != name for parameter in each.parameters)]
    regions = [loop, *(each for each in sharing if each not in source.ancestors(loop))]
    uses = (each for region in regions for each in names_in(source, region, name))
    parents = (source.parents[each] for each in uses)
    return all(isinstance(each, tree.Attribute) and each.name in _CHANGES_NOTHING for each in parents)


@per_source
def _functions_in(source: Source, scope: tree.Node) -> list[tree.FunctionDef]:
    return [each for each in scope.walk() if isinstance(each, tree.FunctionDef)]


def _handles_a_batch(action: Action) -> bool:
    return action.act is Act.BACKWARD or isinstance(identity(action.subject), Module)


@reviews
def _repeated_crossings(timeline: Timeline) -> Iterator[Event]:
    m = timeline.m
    work = [each for each in timeline.of(Act.BACKWARD, Act.RUN) if each.passes]
    for crossing in m.events[world(m).first_event :] if work else ():
        if not isinstance(crossing, Crossing) or not crossing.place.is_device or not crossing.place.may_be_a_gpu:
            continue
        is_wait = crossing.method in _WAITS
        if is_wait and any(crossing.passes[-1] in each.passes for each in work):
            continue  # one wait for each run of a model is how a loss is logged
        away = m.logic.both(crossing.guard, off_the_cpu(m, crossing.place))
        batch = next((each for each in work if _comes_with(timeline, crossing, each)), None)
        if batch and away != NEVER and crossing.scene.needs_no_coincidence(away):
            kind = SyncedInInnerLoop if is_wait else ConstantSentAgain
            yield kind(crossing.scene, crossing, Note(batch.passes[-1].loop.site, "this loop runs the model"))


def _comes_with(timeline: Timeline, crossing: Crossing, batch: Action) -> bool:
    """Whether it happens for every batch, and not once in an epoch or under a test such as `step % 100 == 0`."""
    is_inside = crossing.passes[: len(batch.passes)] == batch.passes and not batch.passes[-1].loop.is_unrolled
    if not is_inside or not _handles_a_batch(batch) or not timeline.logic.implies(batch.path, crossing.scene.path):
        return False
    # A counter is known on the first pass, so there a test of it leaves no mark on the path.
    return _branches_around(crossing) <= _branches_around(batch)


def _branches_around(event: Event) -> set[tree.Node]:
    around = (node for site in (event.scene.site, *event.scene.callers) for node in site.source.ancestors(site.node))
    return {node for node in around if isinstance(node, tree.If | tree.IfExp)}


ON_METHOD.append(_observe)
