"""An optimizer that is meant to step once for several batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torchlint.detectors.conditions import Test, assigned_expression, tests_for
from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Note, Remark, Site
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Pass
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Detail, Timeline, identity
from torchlint.library.events import Called, review
from torchlint.library.packages.accelerate import Accelerator
from torchlint.library.training.optimizers import Optimizer, optimizer_steps, stepped
from torchlint.library.training.schedulers import Scheduler
from torchlint.source import tree


class ClearedWhileAccumulating(Misordered):
    is_all_seen: bool = True  # else the backward pass is in a function that wasn't followed


class PeriodMiswritten(Misordered):
    """The scene is the test."""

    lacks_parentheses: bool  # else it is inverted


class _AccumulatedByAccelerate(Remark):
    pass


class _Period(NamedTuple):
    test: Site
    remainder: tree.Binary
    is_rare: bool  # the statement runs for one remainder, and not for all but one


def _period(test: Test) -> _Period | None:
    match test.site.node:
        case tree.Compare([left, _], ["==" | "!=" as operator]):
            return _with_remainder(test, left, operator == "==")
        case tree.Compare([left, tree.Constant(0)], [">"]):
            return _with_remainder(test, left, False)
    return _with_remainder(test, test.site.node, False)


def _with_remainder(test: Test, tested: tree.Node, is_one_remainder: bool) -> _Period | None:
    match assigned_expression(test.site.at(tested)).node:
        case tree.Binary(_, "%", divisor) as remainder if not _is_one(test.site.at(divisor)):
            return _Period(test.site, remainder, is_one_remainder == test.answer)
    return None


def _is_one(number: Site) -> bool:
    return getattr(assigned_expression(number).node, "value", None) == 1


def _own_tests(action: Action, backward: Action) -> list[Test]:
    shared = tests_for(backward)
    return [each for each in tests_for(action) if each not in shared]


def _periods(action: Action, backward: Action) -> list[_Period]:
    return list(filter(None, map(_period, _own_tests(action, backward))))


def _is_rare(step: Action, backward: Action) -> bool:
    return step.passes == backward.passes and any(each.is_rare for each in _periods(step, backward))


def _computes_gradients(action: Action) -> bool:
    is_only_that = action.may_do(Act.BACKWARD) and not action.may_do(Act.STEP)
    return action.act is Act.BACKWARD or (action.act is Act.UNSEEN and is_only_that)


def _clears_for(clearing: Action, step: Action) -> bool:
    optimizer = stepped(step)
    models = optimizer.models if isinstance(optimizer, Optimizer) else ()
    return clearing.subject is optimizer or identity(clearing.subject) in map(identity, models)


def _cleared_while_accumulating(timeline: Timeline) -> Iterator[Event]:
    is_held_back = any(isinstance(each, _AccumulatedByAccelerate) for each in timeline.events)
    for step in optimizer_steps(timeline):
        backward = next(filter(_computes_gradients, timeline.before(step, Act.BACKWARD, Act.UNSEEN)), None)
        batch = _batch_of(step, backward) if backward else ()
        if backward is None or not batch or _has_another_use(timeline, backward, batch):
            continue
        for clearing in (each for each in timeline.of(Act.ZERO_GRAD) if each.passes == batch):
            if is_held_back and clearing.subject is stepped(step):  # it clears only where an accumulation ends
                continue
            if _clears_for(clearing, step) and timeline.logic.implies(backward.path, clearing.path):
                trace = (backward.note("this adds one batch's gradients"), step.note("and this steps once for several"))
                yield ClearedWhileAccumulating(clearing.scene, trace, backward.act is Act.BACKWARD)


def _batch_of(step: Action, backward: Action) -> tuple[Pass, ...]:
    """The pass for one of the several batches that a step is for. It is empty if the step is for a single one."""
    batch = backward.passes[: len(step.passes) + 1]
    if not batch or batch[:-1] != step.passes:
        return backward.passes if _is_rare(step, backward) else ()
    loop = batch[-1].loop
    is_single = loop.is_unrolled and batch[-1].number == 0
    return batch if isinstance(loop.site.node, tree.For) and loop.broken == NEVER and not is_single else ()


def _has_another_use(timeline: Timeline, backward: Action, batch: tuple[Pass, ...]) -> bool:
    """Whether something may take each batch's gradients: another step, or code that reads them."""
    users = [
        each
        for each in timeline.of(Act.STEP, Act.SCALER_STEP, Act.UNSEEN)
        if each.passes[: len(batch)] == batch and _may_use_gradients(each) and not _is_rare(each, backward)
    ]
    return not timeline.avoidable([backward], users)


def _may_use_gradients(action: Action) -> bool:
    if action.act is Act.UNSEEN:
        return action.detail is Detail.ONLY_GRADIENTS or action.may_do(Act.STEP)
    return not isinstance(action.subject, Scheduler)


def _accumulate_called(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Accelerator):
        with m.assuming(event.receiver.accumulates):
            m.emit(_AccumulatedByAccelerate(m.scene(event.call.site)))


def _cleared_first_in_the_block(timeline: Timeline) -> Iterator[Event]:
    """A prepared optimizer clears only on the batch on which it steps, and the block knows which that is at once."""
    for block in (each.scene.site for each in timeline.events if isinstance(each, _AccumulatedByAccelerate)):
        statement = block.source.statement(block.node)
        inside = [
            each
            for each in timeline.of(Act.ZERO_GRAD, Act.BACKWARD, Act.STEP)
            if statement in each.site.source.ancestors(each.site.node)
        ]
        match [each.act for each in inside[:3]], inside:
            case [Act.ZERO_GRAD, Act.BACKWARD, Act.STEP], [clearing, backward, step, *_] if _clears_for(clearing, step):
                trace = (Note(block, "this sums several batches"), backward.note("so the step gets this one alone"))
                yield ClearedWhileAccumulating(clearing.scene, trace)


def _miswritten(timeline: Timeline) -> Iterator[Event]:
    for step in optimizer_steps(timeline):
        backward = timeline.previous(step, Act.BACKWARD)
        if backward is None or not step.passes or step.passes != backward.passes:
            continue
        trace = (backward.note("this runs for every batch"), step.note("and the test decides on this step"))
        for test in _own_tests(step, backward):
            match test.site.node:
                case tree.Compare(
                    [tree.Binary(_, "+", tree.Binary(tree.Constant(1), "%")), tree.Constant(0)], ["==" | "!="]
                ):
                    yield PeriodMiswritten(replace(step.scene, site=test.site), trace, lacks_parentheses=True)
        match _periods(step, backward):
            case [period] if not period.is_rare and _is_an_accumulation(timeline, step, backward, period):
                yield PeriodMiswritten(replace(step.scene, site=period.test), trace, lacks_parentheses=False)


def _is_an_accumulation(timeline: Timeline, step: Action, backward: Action, period: _Period) -> bool:
    """The gradients are kept where the step is left out, and no other step takes its place."""
    own = [each for each in timeline.of(Act.ZERO_GRAD, Act.STEP, Act.SCALER_STEP) if each.passes == step.passes]
    is_tested = [period in _periods(each, backward) for each in own if not isinstance(each.subject, Scheduler)]
    clears = any(each.act is Act.ZERO_GRAD for each in own)
    return clears and all(is_tested) and getattr(period.remainder.right, "value", None) != 2


def register(registry: Registry) -> None:
    registry.on(Called, _accumulate_called, "accumulate")
    review(registry, _cleared_while_accumulating, _cleared_first_in_the_block, _miswritten)
