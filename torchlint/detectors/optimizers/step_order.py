"""The order of clearing, backward passes, clipping and stepping."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from torchlint.flow.events import Event, Site, Trace
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.events import review
from torchlint.library.training.optimizers import optimizer_steps, stepped
from torchlint.source.uses import is_discarded


class Misordered(Event):
    trace: Trace


class GradientsClearedBeforeStep(Misordered):
    step: Site


class ClippedInVain(Misordered):
    is_early: bool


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
    review(registry, _cleared_before_step, _clipped_in_vain)
