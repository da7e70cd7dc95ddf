"""Waits for a GPU and copies to one, that are repeated for every batch."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.fresh_moves import SENDS
from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Pass
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline, identity
from torchlint.library.events import Called, Converted, review
from torchlint.library.facts.devices import Place, Placement, off_the_cpu
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_by_name, names_in

_WAITS = ("item", "tolist", "cpu")
_CHANGES_NOTHING = (*SENDS, "shape", "size", "dtype")


class Transfer(Event):
    """Data goes between the CPU and `place`, in a loop. Whether that loop is hot is known only afterwards."""

    method: str
    passes: tuple[Pass, ...]
    guard: Guard
    place: Place
    trace: Trace


class RepeatedTransfer(Event):
    transfer: Transfer
    batch: Note


class SyncedInInnerLoop(RepeatedTransfer):
    pass


class ConstantSentAgain(RepeatedTransfer):
    pass


def _fetched(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Tensor) and len(m.passes) > 1 and not m.passes[-1].loop.is_unrolled:
        for guard, placement in cases(m, event.receiver.placement, Placement):
            if placement.place.kind != "cpu" and not _is_placed_in(m.passes[-1].loop.site, placement):
                m.emit(
                    Transfer(
                        m.scene(event.call.site), event.name, m.passes, guard, placement.place, placement.trace[-1:]
                    )
                )


def _sent(m: Machine, event: Converted) -> None:
    tensor, call = event.subject, event.call
    if isinstance(tensor, Tensor) and m.passes and call.is_written and _is_constant(m, tensor, call.site):
        for guard, placement in cases(m, tensor.placement, Placement):
            for when, place in event.conversion.targets if placement.place.kind == "cpu" else ():
                both = m.logic.both(guard, when)
                m.emit(Transfer(m.scene(call.site), event.name, m.passes, both, place, placement.trace[-1:]))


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
    return is_fixed and bindings_by_name(loop.source, loop.node).keys().isdisjoint(move.code.variables())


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


def _repeated_transfers(timeline: Timeline) -> Iterator[Event]:
    m = timeline.m
    work = [each for each in timeline.of(Act.BACKWARD, Act.RUN) if each.passes]
    for transfer in timeline.events if work else ():
        if not isinstance(transfer, Transfer) or not transfer.place.is_device or not transfer.place.may_be_a_gpu:
            continue
        is_wait = transfer.method in _WAITS
        if is_wait and any(transfer.passes[-1] in each.passes for each in work):
            continue  # one wait for each run of a model is how a loss is logged
        away = m.logic.both(transfer.guard, off_the_cpu(m, transfer.place))
        batch = next((each for each in work if _comes_with(timeline, transfer, each)), None)
        if batch and away != NEVER and transfer.scene.needs_no_coincidence(away):
            kind = SyncedInInnerLoop if is_wait else ConstantSentAgain
            yield kind(transfer.scene, transfer, Note(batch.passes[-1].loop.site, "this loop runs the model"))


def _comes_with(timeline: Timeline, transfer: Transfer, batch: Action) -> bool:
    """Whether it happens for every batch, and not once in an epoch or under a test such as `step % 100 == 0`."""
    is_inside = transfer.passes[: len(batch.passes)] == batch.passes and not batch.passes[-1].loop.is_unrolled
    if not is_inside or not _handles_a_batch(batch) or not timeline.logic.implies(batch.path, transfer.scene.path):
        return False
    # A counter is known on the first pass, so there a test of it leaves no mark on the path.
    return _branches_around(transfer) <= _branches_around(batch)


def _branches_around(event: Event) -> set[tree.Node]:
    around = (node for site in (event.scene.site, *event.scene.callers) for node in site.source.ancestors(site.node))
    return {node for node in around if isinstance(node, tree.If | tree.IfExp)}


def register(registry: Registry) -> None:
    registry.on(Called, _fetched, *_WAITS)
    registry.on(Converted, _sent, *SENDS)
    review(registry, _repeated_transfers)
