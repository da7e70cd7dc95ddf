"""How a gradient scaler is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.classes import Instance
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Detail, Timeline, identity
from torchlint.library.events import review
from torchlint.library.facts.unseen_code import uses_autocast
from torchlint.library.nn.modules import Module
from torchlint.library.training.optimizers import optimizer_steps
from torchlint.library.training.scalers import Scaler
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code


class ScaledGradientsClipped(Misordered):
    enabled: Guard
    step: Site | None  # the `scaler.step(optimizer)` that follows, if the gradients can be unscaled just here


class ScalerMisused(Misordered):
    enabled: Guard
    how: Literal["plain step", "no update", "not scaled"]
    is_the_only_step: bool = False  # of its scaler, which `update()` can follow at once


class ScaledWithoutAutocast(Misordered):
    enabled: Guard


def _clipped_while_scaled(timeline: Timeline) -> Iterator[Event]:
    for clip in timeline.of(Act.CLIP):
        scale = timeline.previous(clip, Act.SCALE, Act.UNSCALE, Act.SCALER_STEP, Act.UNSEEN)
        step = timeline.next(clip, Act.SCALER_STEP, Act.BACKWARD)
        if scale is None or scale.act is not Act.SCALE or clip.detail or clip.site.code.calls("get_scale"):
            continue
        if step and step.act is Act.SCALER_STEP and timeline.goes_with(clip, scale):
            trace = (scale.note("multiplies the gradients by the scale, which starts at 65,536"),)
            # `unscale_` may run only once for each step.
            is_once = clip.passes == step.passes and timeline.logic.implies(clip.path, step.path)
            follows = step.site if is_once and not timeline.between(scale, clip, Act.CLIP) else None
            yield ScaledGradientsClipped(clip.scene, trace, timeline.logic.both(scale.guard, scale.path), follows)


def _misused(timeline: Timeline) -> Iterator[Event]:
    through_a_scaler = timeline.of(Act.SCALER_STEP)
    for step in optimizer_steps(timeline):
        if step.act is Act.STEP:
            scale = timeline.previous(step, Act.SCALE, Act.UNSCALE, Act.UNSEEN, Act.SCALER_STEP)
            if scale and scale.act is Act.SCALE and not through_a_scaler and timeline.goes_with(step, scale):
                yield ScalerMisused(step.scene, (scale.note("this scales the gradients"),), scale.guard, "plain step")
            continue
        earlier = next(
            (each for each in through_a_scaler if step.repeats(each) and _is_same_optimizer(step, each)), None
        )
        if earlier and not timeline.between(earlier, step, Act.UPDATE, Act.UNSEEN):
            yield ScalerMisused(
                step.scene, (), step.guard, "no update", all(each.site == step.site for each in through_a_scaler)
            )
        backward = timeline.previous(step, Act.BACKWARD)
        if (
            isinstance(step.subject, Scaler)
            and backward
            and not backward.detail
            and not timeline.of(Act.SCALE, Act.UNSEEN)
        ):
            yield ScalerMisused(step.scene, (backward.note("this loss is not scaled"),), step.guard, "not scaled")


def _is_same_optimizer(step: Action, earlier: Action) -> bool:
    """A loop's variable is another one on each pass."""
    source, loop = step.passes[-1].loop.site
    given = {name for each in getattr(step.site.node, "arguments", ()) for name in step.site.at(each).code.variables()}
    varies = isinstance(loop, tree.For) and Code(source, loop.target).variables() & given
    return step.target is earlier.target and not varies


def _without_autocast(timeline: Timeline) -> Iterator[Event]:
    if timeline.of(Act.AUTOCAST) or any(each.detail is Detail.MAY_AUTOCAST for each in timeline.of(Act.UNSEEN)):
        return
    for scale in timeline.of(Act.SCALE):
        run = timeline.previous(scale, Act.RUN)
        sources = {timeline.m.source, scale.site.source, *(_sources_of(timeline.m, run.subject) if run else ())}
        is_halved = any(_uses_half_precision(timeline.m.code(each)) for each in sources)
        is_seen = run and isinstance(model := identity(run.subject), Module) and not model.stands_for
        if isinstance(scale.subject, Scaler) and run and is_seen and not is_halved:
            trace = (
                Note(scale.subject.site, "a scaler is for float16 gradients"),
                run.note("and this runs in full precision"),
            )
            yield ScaledWithoutAutocast(scale.scene, trace, scale.guard)


def _uses_half_precision(code: Code) -> bool:
    return uses_autocast(code) or code.calls("half") or code.refers_to("torch.half", "torch.float16")


def _sources_of(m: Machine, model: Value) -> set[Source]:
    """The files that define a model and its parts."""
    parts = (each for each in m.reachable([model]) if isinstance(each, Instance))
    return {cls.scope.source for part in parts if part.cls for cls in part.cls.ancestry(m)}


def register(registry: Registry) -> None:
    review(registry, _clipped_while_scaled, _misused, _without_autocast)
