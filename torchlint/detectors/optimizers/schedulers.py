"""When a scheduler steps, and what it is given."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Value, options
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.events import Called, review
from torchlint.library.tensor.tensors import ITEM_OF, Tensor
from torchlint.library.training.optimizers import optimizer_steps, stepped
from torchlint.library.training.schedulers import Scheduler


class ScheduledEarly(Misordered):
    pass


class ScheduledTwice(Misordered):
    pass


class SchedulerGivenWrongArgument(Event):
    """`ReduceLROnPlateau` steps without its metric, or another scheduler is given a `loss` for its epoch."""

    kind: str
    made: Site
    loss: Site | None


def _scheduled_early(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    for advance in timeline.of(Act.STEP):
        scheduler = advance.subject
        if not isinstance(scheduler, Scheduler) or advance.detail or not advance.passes:
            continue
        own = [each for each in steps if stepped(each) in options(scheduler.optimizer)]
        earlier = timeline.before(advance, Act.STEP, Act.SCALER_STEP, Act.UNSEEN)
        if not own or any(each in own or each.act is Act.UNSEEN or each.subject is scheduler for each in earlier):
            continue
        if own[0].passes[: len(advance.passes)] == advance.passes and timeline.logic.implies(own[0].path, advance.path):
            yield ScheduledEarly(advance.scene, (own[0].note("the optimizer first steps here"),))


def _scheduled_twice(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    others = [each for each in timeline.of(Act.STEP) if each not in steps and each.passes and not each.detail]
    for first, second in pairwise(others) if steps else ():
        is_again = first.subject is second.subject and first.site != second.site and first.passes == second.passes
        is_idle = not any(each in steps for each in timeline.between(first, second, Act.STEP, Act.SCALER_STEP))
        # Something unknown is taken for a scheduler if it steps once the batches of an epoch are done.
        batches = timeline.previous(first, Act.BACKWARD)
        is_a_scheduler = isinstance(first.subject, Scheduler) or (batches and batches.passes[:-1] == first.passes)
        if is_again and is_a_scheduler and is_idle and timeline.logic.implies(second.path, first.path):
            yield ScheduledTwice(second.scene, (first.note("it has stepped here, in the same pass"),))


def _stepped(m: Machine, event: Called) -> None:
    scheduler, call = event.receiver, event.call
    if not isinstance(scheduler, Scheduler):
        return
    given = call.argument(0, "metrics")
    if scheduler.kind == "ReduceLROnPlateau":
        if given is ABSENT:
            m.emit(SchedulerGivenWrongArgument(m.scene(call.site), scheduler.kind, scheduler.site, None))
    elif scheduler.kind != "SequentialLR" and _is_a_loss(m, given) and (written := call.site_of(0)):
        m.emit(SchedulerGivenWrongArgument(m.scene(call.site), scheduler.kind, scheduler.site, written))


def _is_a_loss(m: Machine, value: Value) -> bool:
    value = m.narrow(value)
    tensor = ITEM_OF.of(value) if isinstance(value, Symbol) else value
    return isinstance(tensor, Tensor) and tensor.operation is not None and tensor.operation.name.endswith("loss")


def register(registry: Registry) -> None:
    registry.on(Called, _stepped, "step")
    review(registry, _scheduled_early, _scheduled_twice)
