"""A schedule that counts epochs and steps for each batch, or the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.conditions import assigned_expression
from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Remark, Site
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Loop
from torchlint.flow.values.base import Const, Value, options
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.core.world import world
from torchlint.library.events import Called, review
from torchlint.library.training.optimizers import optimizer_steps
from torchlint.library.training.schedulers import Scheduler
from torchlint.source import tree

_LENGTHS = ("T_max", "total_iters", "total_steps", "num_training_steps")
_DROPS = ("step_size", "milestones")
_MOST_EPOCHS = 300  # a larger number may count batches
_STEEPEST_FOR_BATCHES = 0.95


class ScheduledInWrongUnit(Misordered):
    counts_epochs: bool


class _Counted(Remark):
    """A `range` is made, up to this value or just past it."""

    end: Value


def _counted(m: Machine, event: Called) -> None:
    call = event.call
    if not world(m).has_a_scheduler or len(call.positional) not in (1, 2):
        return
    end = call.positional[-1]
    match call.site_of(len(call.positional) - 1):
        case Site(_, tree.Binary(tree.Name() | tree.Attribute(tree.Name()) as last, "+", tree.Constant(1))):
            end = m.evaluate(last)
    m.emit(_Counted(m.scene(call.site), m.narrow(end)))


def _passes_of(timeline: Timeline, loop: Loop) -> Value | None:
    written = set(loop.site.node.iterable.walk()) if isinstance(loop.site.node, tree.For) else ()
    counts = (each for each in timeline.events if isinstance(each, _Counted) and each.scene.site.node in written)
    return next((each.end for each in counts), None)


def _runs_over_data(timeline: Timeline, loop: Loop) -> bool:
    """Only then is the loop around it one of epochs. A plain count may be a few updates for each rollout."""
    if not isinstance(loop.site.node, tree.For):
        return False
    return _passes_of(timeline, loop) is None or loop.site.at(loop.site.node.iterable).code.refers_to("builtins.len")


def _numbers(value: Value) -> list[float]:
    """What it is, or is by default."""
    return [each.value for each in options(value) if isinstance(each, Const) and isinstance(each.value, int | float)]


def _is_same_number(first: Value, second: Value) -> bool:
    unknowns = {each for each in options(first) if isinstance(each, Symbol)}
    is_shared = not unknowns.isdisjoint(options(second))
    return is_shared or (_numbers(first) == _numbers(second) and min(_numbers(first), default=0) > 1)


def _number_of_epochs(m: Machine, call: Call, epochs: Value, runs_over_data: bool) -> Site | None:
    """The argument that makes sense only as that."""
    if length := next((each for each in _LENGTHS if call.passes(each)), None):
        return call.site_named(length) if _is_same_number(call.named(length), epochs) else None
    name = next((each for each in _DROPS if call.passes(each)), None)
    if name is None or not _numbers(epochs) or not runs_over_data:
        return None
    given = call.named(name)
    drops = [_numbers(each) for each in (given.elements(m).items if isinstance(given, Seq) else [given])]
    is_steep = max(_numbers(call.named("gamma", Const(0.1))), default=1) < _STEEPEST_FOR_BATCHES
    is_within = bool(drops) and all(each and max(each) < min(*_numbers(epochs), _MOST_EPOCHS) for each in drops)
    return call.site_named(name) if is_steep and is_within else None


def _in_wrong_unit(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    for advance in timeline.of(Act.STEP):
        scheduler = advance.subject
        if not isinstance(scheduler, Scheduler) or advance.detail or not advance.passes:
            continue
        earlier = (each for each in timeline.before(advance, Act.STEP, Act.SCALER_STEP) if each in steps)
        step = next(earlier, None)
        if step is None or len(step.passes) < 2 or step.passes[-1].loop.is_unrolled:
            continue
        epochs, batches = (each.loop for each in step.passes[-2:])
        if scheduler.serial > epochs.first_serial or (count := _passes_of(timeline, epochs)) is None:
            continue
        if any(each in scheduler.cells for each in (*_LENGTHS, *_DROPS)):  # the code may have laid it out anew
            continue
        call = scheduler.made_with
        if advance.passes == step.passes and timeline.logic.implies(step.path, advance.path):
            if written := _number_of_epochs(timeline.m, call, count, _runs_over_data(timeline, batches)):
                trace = (Note(written, "this counts epochs"), Note(batches.site, "and this loop runs within each"))
                yield ScheduledInWrongUnit(advance.scene, trace, counts_epochs=True)
        elif advance.passes == step.passes[:-1] and (written := _number_of_batches(call, batches)):
            is_only_here = all(each.site == advance.site for each in timeline.of(Act.STEP) if each.subject is scheduler)
            if is_only_here:
                trace = (Note(written, "this counts batches"), Note(batches.site, "and none of these advances it"))
                yield ScheduledInWrongUnit(advance.scene, trace, counts_epochs=False)


def _number_of_batches(call: Call, batches: Loop) -> Site | None:
    """An argument that is `len(loader)`, or a multiple of that, where the loop runs over the same loader."""
    loop = batches.site.node
    iterated = batches.site.at(loop.iterable).code.variables() if isinstance(loop, tree.For) else set()

    def counts_batches(site: Site) -> bool:
        match (site := assigned_expression(site)).node:
            case tree.Call(tree.Name("len"), [tree.Argument(tree.Name(loader))]):
                return loader in iterated and site.source is batches.site.source
            case tree.Binary(left, "*", right):
                return counts_batches(site.at(left)) or counts_batches(site.at(right))
        return False

    written = filter(None, map(call.site_named, (*_LENGTHS, "steps_per_epoch")))
    return next(filter(counts_batches, written), None)


def register(registry: Registry) -> None:
    registry.on(Called, _counted, "builtins.range", "tqdm.trange")
    review(registry, _in_wrong_unit)
