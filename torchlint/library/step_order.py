"""Reviews the order of clearing, backward passes, clipping and stepping."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.values.base import UNKNOWN, Value, options
from torchlint.library.optimizers import Optimizer
from torchlint.library.timeline import Act, Action, Timeline, identity, reviews
from torchlint.library.training_calls import Scheduler
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import is_discarded, names_in

_CLOCKS = {"time", "perf_counter", "default_timer", "elapsed_time", "profiler"}


@dataclass(frozen=True)
class Misordered(Event):
    trace: Trace


@dataclass(frozen=True)
class GradientsNeverCleared(Misordered):
    optimizer: Site | None  # the expression


@dataclass(frozen=True)
class GradientsClearedBeforeStep(Misordered):
    step: Site


@dataclass(frozen=True)
class ClippedInVain(Misordered):
    is_early: bool


@dataclass(frozen=True)
class AccumulatedUnscaled(Misordered):
    pass


@dataclass(frozen=True)
class ScheduledEarly(Misordered):
    pass


@dataclass(frozen=True)
class ScheduledTwice(Misordered):
    pass


@dataclass(frozen=True)
class GraphsPiledUp(Misordered):
    pass


def stepped(action: Action) -> Value:
    return action.target if action.act is Act.SCALER_STEP else action.subject


def optimizer_steps(timeline: Timeline) -> list[Action]:
    """An unknown object that steps is an optimizer if it also clears gradients."""
    clearing = {each.subject for each in timeline.of(Act.ZERO_GRAD)}
    steps = timeline.of(Act.STEP, Act.SCALER_STEP)
    return [s for s in steps if s.act is Act.SCALER_STEP or isinstance(s.subject, Optimizer) or s.subject in clearing]


def _may_clear(action: Action, optimizer: Optimizer) -> bool:
    other = action.subject
    if action.act is Act.UNSEEN:
        return other is UNKNOWN or other is optimizer or identity(other) in map(identity, optimizer.models)
    is_apart = isinstance(other, Optimizer) and other.holders and optimizer.holders and other is not optimizer
    return not (is_apart and isinstance(other, Optimizer) and other.holders.keys().isdisjoint(optimizer.holders))


@reviews
def _never_cleared(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    for step in steps:
        optimizer = stepped(step)
        before = timeline.before(step, Act.STEP, Act.SCALER_STEP)
        earlier = next((each for each in before if stepped(each) is optimizer), None)
        if not isinstance(optimizer, Optimizer) or earlier is None or not step.repeats(earlier):
            continue
        clearing = [
            each for each in timeline.between(earlier, step, Act.ZERO_GRAD, Act.UNSEEN) if _may_clear(each, optimizer)
        ]
        for backward in timeline.between(earlier, step, Act.BACKWARD):
            is_left = timeline.goes_with(step, backward) and timeline.avoidable([earlier, backward, step], clearing)
            if is_left and not _is_only_timed(backward):
                trace = (
                    Note(optimizer.site, "the optimizer is made here"),
                    backward.note("this adds to the last pass's gradients"),
                )
                yield GradientsNeverCleared(step.scene, trace, _optimizer_expression(step))
                break


def _is_only_timed(backward: Action) -> bool:
    """A counted loop, beside a clock, that never looks at its loss."""
    source, loop = backward.passes[-1].loop.site
    match loop, backward.site.node:
        case tree.For(_, tree.Call(tree.Name("range"))), tree.Call(tree.Attribute(tree.Name(loss))):
            scope = source.scope(loop)
            return len(names_in(source, loop, loss)) == 2 and bool(_CLOCKS & source.mentions(scope))
    return False


def _optimizer_expression(step: Action) -> Site | None:
    match step.site.node:
        case tree.Call(_, [tree.Argument(optimizer)]) if step.act is Act.SCALER_STEP:
            return step.site.at(optimizer)
    return step.site.receiver if step.act is Act.STEP else None


@reviews
def _cleared_before_step(timeline: Timeline) -> Iterator[Event]:
    for step in optimizer_steps(timeline):
        acts = Act.ZERO_GRAD, Act.BACKWARD, Act.UNSEEN, Act.STEP, Act.SCALER_STEP
        mine = (
            each
            for each in timeline.before(step, *acts)
            if each.act in (Act.BACKWARD, Act.UNSEEN) or stepped(each) is stepped(step)
        )
        nearest = list(islice(mine, 2))
        if [each.act for each in nearest] != [Act.ZERO_GRAD, Act.BACKWARD]:
            continue
        cleared, backward = nearest
        is_together = backward.passes == cleared.passes == step.passes and cleared.unseen_calls == step.unseen_calls
        # Clearing on only some paths is a way to skip an update.
        is_always_cleared = all(timeline.logic.implies(each.path, cleared.path) for each in (backward, step))
        if is_together and is_always_cleared and timeline.goes_with(backward, step):
            trace = (backward.note("the gradients are computed here"), step.note("and this step finds none"))
            yield GradientsClearedBeforeStep(cleared.scene, trace, step.site)


@reviews
def _clipped_in_vain(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    for clip in timeline.of(Act.CLIP):
        before = timeline.before(clip, Act.BACKWARD, Act.UNSEEN, Act.STEP, Act.SCALER_STEP)
        last = next((each for each in before if each.act is not Act.STEP or each in steps), None)
        following = timeline.next(clip, Act.BACKWARD, Act.UNSEEN, Act.STEP, Act.SCALER_STEP)
        if (last and last not in steps) or (following and following.act is not Act.BACKWARD):
            continue
        is_unmeasured = is_discarded(*clip.site)  # else it may be there for the norm that it returns
        if following and following.passes == clip.passes and timeline.next(following, Act.STEP, Act.SCALER_STEP):
            yield ClippedInVain(clip.scene, (following.note("the gradients are computed only here"),), is_early=True)
        elif last and last.passes == clip.passes and timeline.logic.implies(clip.path, last.path) and is_unmeasured:
            yield ClippedInVain(clip.scene, (last.note("the gradients were used here"),), is_early=False)


@reviews
def _accumulated_unscaled(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    may_divide_gradients = any(each.name == "gradients" for each in timeline.of(Act.UNSEEN))
    for backward in timeline.of(Act.BACKWARD) if not may_divide_gradients else ():
        step = next((each for each in timeline.after(backward, Act.STEP, Act.SCALER_STEP) if each in steps), None)
        alike = [each.step for each in timeline.of(Act.BACKWARD) if each.site == backward.site]
        is_never_divided = all(each and each.name in ("loss", "model") for each in alike)
        if step and backward.step and is_never_divided and _is_rarer(step, backward):
            trace = (Note(backward.step.site, "this is one batch's loss"), step.note("and this steps once for several"))
            yield AccumulatedUnscaled(backward.scene, trace)


def _is_rarer(step: Action, backward: Action) -> bool:
    """The step comes after a counted inner loop, or under a test such as `i % n == 0`."""
    if step.passes and step.passes == backward.passes[:-1]:
        match backward.passes[-1].loop.site.node:
            case tree.For(_, tree.Call(tree.Name("range"), [_])):
                return step.scene.callers == backward.scene.callers
    around = set(backward.site.source.ancestors(backward.site.node))
    tests = [
        each.test
        for each in step.site.source.ancestors(step.site.node)
        if isinstance(each, tree.If) and each not in around
    ]
    divisors = [
        node.right for test in tests for node in test.walk() if isinstance(node, tree.Binary) and node.operator == "%"
    ]
    is_one = any(isinstance(each, tree.Constant) and each.value == 1 for each in divisors)
    if not divisors or is_one or step.passes != backward.passes:
        return False
    source = backward.site.source
    quotients = _quotients(source, source.scope(backward.site.node))
    counts = [words for each in divisors if (words := step.site.source.mentions(each))]
    return not any(count <= words for words in quotients for count in counts)  # on some other path


@per_source
def _quotients(source: Source, scope: tree.Node) -> set[frozenset[str]]:
    return {source.mentions(each) for each in scope.walk() if getattr(each, "operator", None) == "/"}


@reviews
def _scheduled_early(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    for advance in timeline.of(Act.STEP):
        scheduler = advance.subject
        if not isinstance(scheduler, Scheduler) or advance.name or not advance.passes:
            continue
        own = [each for each in steps if stepped(each) in options(scheduler.optimizer)]
        earlier = timeline.before(advance, Act.STEP, Act.SCALER_STEP, Act.UNSEEN)
        if not own or any(each in own or each.act is Act.UNSEEN or each.subject is scheduler for each in earlier):
            continue
        if own[0].passes[: len(advance.passes)] == advance.passes and timeline.logic.implies(own[0].path, advance.path):
            yield ScheduledEarly(advance.scene, (own[0].note("the optimizer first steps here"),))


@reviews
def _scheduled_twice(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    others = [each for each in timeline.of(Act.STEP) if each not in steps and each.passes and not each.name]
    for first, second in pairwise(others) if steps else ():
        is_again = first.subject is second.subject and first.site != second.site and first.passes == second.passes
        is_idle = not any(each in steps for each in timeline.between(first, second, Act.STEP, Act.SCALER_STEP))
        # Something unknown is taken for a scheduler if it steps once the batches of an epoch are done.
        batches = timeline.previous(first, Act.BACKWARD)
        is_a_scheduler = isinstance(first.subject, Scheduler) or (batches and batches.passes[:-1] == first.passes)
        if is_again and is_a_scheduler and is_idle and timeline.logic.implies(second.path, first.path):
            yield ScheduledTwice(second.scene, (first.note("it has stepped here, in the same pass"),))


@reviews
def _graphs_piled_up(timeline: Timeline) -> Iterator[Event]:
    freed = {graph for each in timeline.of(Act.BACKWARD) for graph in each.graphs}
    for added in timeline.of(Act.ACCUMULATE):
        mode, backward = (
            timeline.previous(added, Act.EVAL, Act.TRAIN),
            timeline.next(added, Act.BACKWARD, Act.TRAIN, Act.UNSEEN),
        )
        if (
            mode
            and mode.act is Act.EVAL
            and added.graphs.isdisjoint(freed)
            and (not backward or backward.act is Act.TRAIN)
        ):
            yield GraphsPiledUp(added.scene, (mode.note("`eval()` leaves autograd on"),))
