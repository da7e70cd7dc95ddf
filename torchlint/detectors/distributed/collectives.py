"""Collectives that get a CPU tensor under NCCL, or that only one process calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.flow.events import Event, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Detail, Timeline
from torchlint.library.core.world import State, world
from torchlint.library.distributed.ranks import is_first_rank
from torchlint.library.events import Called, review
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.tensors import as_tensors
from torchlint.source import tree
from torchlint.source.references import Code


@dataclass(frozen=True)
class CpuTensorSentToNccl(Event):
    guard: Guard
    placement: Placement
    nccl_guard: Guard
    backend: Trace
    written: Site | None


@dataclass(frozen=True)
class CollectiveOnOneRank(Event):
    name: str


def _called(m: Machine, event: Called) -> None:
    call = event.call
    parameter = next((each for each in call.parameters if each in ("tensor", "input_tensor")), None)
    if parameter is None or call.named("group") is not ABSENT:
        return
    for guard, placement in cases(m, placement_of(m, as_tensors(m, call.named(parameter))), Placement):
        for when, backend in cases(m, world(m).cell(State.BACKEND), Const) if placement.place.kind == "cpu" else ():
            if backend.value == "nccl":
                written, when = call.site_named(parameter), m.logic.both(when, world(m).has(m, "cuda"))
                m.emit(CpuTensorSentToNccl(m.scene(call.site), guard, placement, when, backend.trace, written))


def _on_one_rank(timeline: Timeline) -> Iterator[Event]:
    logic, calls = timeline.logic, timeline.of(Act.COLLECTIVE)
    if not calls or any(
        each.subject is UNKNOWN and each.detail is not Detail.ONLY_GRADIENTS for each in timeline.of(Act.UNSEEN)
    ):
        return
    reached = {each.site.node for each in calls}
    for first in is_first_rank(timeline.m):
        on_other_ranks = [each for each in calls if not logic.implies(each.path, first)]
        for call in (each for each in calls if logic.implies(each.path, first)):
            # One that rank 0 is sure to make as well is no partner.
            others = [each for each in on_other_ranks if each.name == call.name]
            if all(logic.implies(call.path, each.path) for each in others) and not _has_partner_elsewhere(
                call, reached
            ):
                yield CollectiveOnOneRank(call.scene, call.name)


def _has_partner_elsewhere(call: Action, reached: set[tree.Node]) -> bool:
    """The other processes may make the call in a function that this run didn't reach."""
    source, uses = call.site.source, Code.of(call.site.source).references(f"torch.distributed.{call.name}")
    calls = [*(source.parents[each] for each in uses), *Code.of(source).calls_of(call.name)]
    return any(each not in reached for each in calls)


def register(registry: Registry) -> None:
    registry.on(Called, _called, where=lambda spec: spec.model == "collective")
    review(registry, _on_one_rank)
