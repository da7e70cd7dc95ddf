"""The order of clearing, backward passes, clipping and stepping."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.values.base import UNKNOWN
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline, identity
from torchlint.library.events import review
from torchlint.library.training.optimizers import Optimizer, optimizer_steps, stepped
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded, names_in

_CLOCKS = ("time", "timeit", "torch.profiler")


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


def _may_clear(action: Action, optimizer: Optimizer) -> bool:
    other = action.subject
    if action.act is Act.UNSEEN:
        return other is UNKNOWN or other is optimizer or identity(other) in map(identity, optimizer.models)
    is_apart = isinstance(other, Optimizer) and other.holders and optimizer.holders and other is not optimizer
    return not (is_apart and isinstance(other, Optimizer) and other.holders.keys().isdisjoint(optimizer.holders))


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
            scope = Code(source, source.scope(loop))
            return len(names_in(source, loop, loss)) == 2 and (scope.refers_to(*_CLOCKS) or scope.calls("elapsed_time"))
    return False


def _optimizer_expression(step: Action) -> Site | None:
    match step.site.node:
        case tree.Call(_, [tree.Argument(optimizer)]) if step.act is Act.SCALER_STEP:
            return step.site.at(optimizer)
    return step.site.receiver if step.act is Act.STEP else None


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


def register(registry: Registry) -> None:
    review(registry, _never_cleared, _cleared_before_step, _clipped_in_vain)
