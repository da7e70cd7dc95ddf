"""What goes wrong between a data-parallel wrapper and its model."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Remark, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.core.world import State, world
from torchlint.library.distributed.parallel import DISTRIBUTED, Parallel
from torchlint.library.events import Called, Read, review
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.dtypes import DTYPES, KnownDType
from torchlint.library.facts.gradients import is_grad_disabled
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modes import is_outermost_run
from torchlint.library.tensor.conversions import CASTS
from torchlint.source import tree


class WrapperLacksAttribute(Event):
    name: str
    wrapper: Parallel | None  # None for the one that Accelerate makes, where there are several processes
    receiver: Site
    trace: Trace

    @property
    def is_provided_for(self) -> bool:
        """The code reads `.module` in the other branch of a test, or unseen code may have put it on the wrapper."""
        scene, wrapper = self.scene, self.wrapper
        if wrapper is None:
            return False
        stores = scene.site.source.module.attribute_stores.get(self.name, ())
        is_chosen = any(scene.logic.both(scene.path, path) == NEVER for path in wrapper.unwrapped_when)
        return is_chosen or (not wrapper.is_unmodified and any(not store.is_on_self for store in stores))


class WrappedOnTheCpu(Event):
    guard: Guard
    names_gpus: Guard
    placement: Placement

    @property
    def is_never_moved(self) -> bool:
        """A move that needs a GPU, or a flag for one, is taken to happen in a distributed run."""
        return not self.scene.is_possible(-self.scene.logic.either(-self.names_gpus, self.guard))


class SynchronizationLost(Event):
    trace: Trace
    is_cast: bool


class _RunPastTheWrapper(Remark):
    wrapper: Parallel


def _read(m: Machine, event: Read) -> None:
    if isinstance(event.owner, Parallel):
        _looked_up(m, event.owner, event.name, event.site)


def _called(m: Machine, event: Called) -> None:
    wrapper, name, call = event.receiver, event.name, event.call
    if not isinstance(wrapper, Parallel):
        return
    if call.is_written:
        _looked_up(m, wrapper, name, call.site)
    if wrapper.kind == DISTRIBUTED and name == "__init__" and call.named("device_ids") is not ABSENT:
        _wrapped(m, wrapper, call)
    if wrapper.kind == DISTRIBUTED and name in CASTS and name != "float" and not _has_dtype(m, wrapper, DTYPES[name]):
        trace = (Note(wrapper.site, "this hooks the parameters as they are"),)
        m.emit(SynchronizationLost(m.scene(call.site), trace, True))


def _looked_up(m: Machine, wrapper: Parallel, name: str, site: Site | None) -> None:
    entry = (*m.callers, m.frame)[:2][-1].function
    if entry and entry.owner and entry.syntax.name in world(m).constructor_methods - {"__init__"}:
        return  # `__init__` calls this method, perhaps before it wraps the model
    match site:
        case Site(_, tree.Attribute(receiver) | tree.Call(tree.Attribute(receiver))) if wrapper.lacks(name):
            trace = (Note(wrapper.site, "the model is wrapped here"),)
            m.emit(WrapperLacksAttribute(m.scene(site), name, wrapper, site.at(receiver), trace))


def _has_dtype(m: Machine, wrapper: Parallel, name: str) -> bool:
    return any(dtype.name == name for _, dtype in cases(m, wrapper.holders(m)[0].value.cell(State.DTYPE), KnownDType))


def _wrapped(m: Machine, wrapper: Parallel, call: Call) -> None:
    names_gpus = m.when(
        call.named("device_ids"), lambda each: certainty(each.elements(m).exact and each.elements(m).items)
    )
    for guard, holder, _ in wrapper.holders(m)[:1]:
        for when, placement in cases(m, holder.placement, Placement):
            if placement.place.kind == "cpu" and not placement.chosen:
                m.emit(WrappedOnTheCpu(m.scene(call.site), m.logic.both(guard, when), names_gpus, placement))


def _run(m: Machine, event: Called) -> None:
    match event.call.site.node:
        case tree.Call(tree.Attribute(tree.Name() as name, "module")) if (
            is_outermost_run(m, event.receiver) and is_grad_disabled(m) == NEVER
        ):
            for _, wrapper in cases(m, m.evaluate(name), Parallel):
                if wrapper.kind == DISTRIBUTED:
                    m.emit(_RunPastTheWrapper(m.scene(event.call.site), wrapper))


def _trained_past_the_wrapper(timeline: Timeline) -> Iterator[Event]:
    for run, bypass in timeline.with_remarks(Act.RUN, _RunPastTheWrapper) if not timeline.of(Act.COLLECTIVE) else ():
        backward = timeline.next(run, Act.BACKWARD)
        is_run_too = any(each.subject is bypass.wrapper for each in timeline.of(Act.RUN))
        if backward and backward.passes == run.passes and not is_run_too:
            yield SynchronizationLost(run.scene, (backward.note("so each process keeps its own gradients"),), False)


def register(registry: Registry) -> None:
    registry.on(Read, _read)
    registry.on(Called, _called)
    registry.on(Called, _run, "__call__")
    review(registry, _trained_past_the_wrapper)
