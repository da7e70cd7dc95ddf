"""Who decides the order of a loader's samples, and whether that changes between epochs."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, Const
from torchlint.flow.values.classes import Instance
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Detail, Timeline
from torchlint.library.events import Called, review
from torchlint.library.facts.lookup import cases
from torchlint.library.training.datasets import SAMPLER_MADE_AT, DistributedSampler
from torchlint.source.references import Code

ITERABLE_DATASET = "torch.utils.data.IterableDataset"


class ShuffleRefused(Event):
    shuffles: Guard
    guard: Guard
    ordered_by: Note
    is_sampler: bool
    shuffle: Site | None
    sampler: Site | None


class EpochNeverSet(Misordered):
    guard: Guard


def _loader_made(m: Machine, event: Called) -> None:
    call = event.call
    shuffles = m.when(call.named("shuffle", FALSE), lambda each: each.truth(m) if isinstance(each, Const) else NEVER)
    if shuffles == NEVER:
        return
    scene, shuffle, sampler = m.scene(call.site), call.site_named("shuffle"), call.site_named("sampler")
    for parameter, written in (("sampler", sampler), ("batch_sampler", None)):
        for guard, each in m.alternatives(call.named(parameter)):
            made = each.scene.site if isinstance(each, DistributedSampler) else SAMPLER_MADE_AT.of(each)
            if made or (isinstance(each, Instance) and each.cls):
                note = Note(made or sampler or call.site, "this sampler decides the order")
                m.emit(ShuffleRefused(scene, shuffles, guard, note, True, shuffle, written))
    for guard, dataset in cases(m, call.named("dataset"), Instance):
        if dataset.cls and ITERABLE_DATASET in dataset.cls.external_bases:
            note = Note(Site(dataset.cls.scope.source, dataset.cls.syntax), "an iterable dataset decides its own order")
            m.emit(ShuffleRefused(scene, shuffles, guard, note, False, shuffle, None))


def _epoch_never_set(timeline: Timeline) -> Iterator[Event]:
    for epoch in timeline.of(Act.ITERATE):
        sampler = epoch.subject
        if not isinstance(sampler, DistributedSampler) or all(each.loop.is_unrolled for each in epoch.passes):
            continue
        sources = {timeline.m.source, *(site.source for site in (epoch.site, sampler.scene.site, *epoch.scene.callers))}
        is_set = any(Code.of(source).calls("set_epoch") for source in (*sources, epoch.passes[-1].loop.site.source))
        later = [each for each in timeline.between(epoch, None, Act.BACKWARD, Act.ITERATE) if each.site != epoch.site]
        is_unseen = sampler.may_be_told_the_epoch or any(
            each.detail is Detail.MAY_SET_EPOCH for each in timeline.of(Act.UNSEEN)
        )
        computes_gradients = later and later[0].act is Act.BACKWARD and len(later[0].passes) > len(epoch.passes)
        trains = computes_gradients and timeline.next(later[0], Act.STEP, Act.SCALER_STEP, Act.UNSEEN)
        if trains and not is_set and not is_unseen:
            trace = (Note(epoch.passes[-1].loop.site, "every pass of this loop gets the same order"),)
            yield EpochNeverSet(sampler.scene, trace, timeline.logic.both(sampler.shuffles, epoch.guard))


def register(registry: Registry) -> None:
    registry.on(Called, _loader_made, "torch.utils.data.DataLoader")
    review(registry, _epoch_never_set)
