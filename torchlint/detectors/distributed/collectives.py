"""Collectives that get a CPU tensor under NCCL, or that only one process calls."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Event, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Const
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Action, Timeline
from torchlint.library.core.world import State, world
from torchlint.library.distributed.collectives import START
from torchlint.library.distributed.ranks import is_first_rank, with_several_processes
from torchlint.library.events import Called, review
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.tensors import as_tensors
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, calls_to, dotted_names
from torchlint.source.testing import is_a_test_module

_ALSO_LOCAL = ("state_dict", "gather", "clip_grad_norm_")  # other objects have such methods, which wait for nobody


class CpuTensorSentToNccl(Event):
    guard: Guard
    placement: Placement
    nccl_guard: Guard
    backend: Trace  # empty where this run doesn't show it
    written: Site | None

    def is_evident(self, project: Project) -> bool:
        if self.backend:
            return self.scene.is_inevitable(self.guard, given=self.nccl_guard)
        sites = (self.scene.site, *self.scene.callers)
        asks = any(Code.of(each.source).refers_to("torch.distributed.get_backend") for each in sites)
        is_always_there = self.scene.is_possible() and not self.scene.is_possible(-self.guard)
        return (
            is_always_there and not asks and not is_a_test_module(project.checked) and not project.fact(_may_use_gloo)
        )


def _may_use_gloo(project: Project) -> bool:
    """Whether it starts a group that can take CPU tensors, or changes the default device. Its tests don't count."""

    def shows_it(source: Source) -> bool:
        backends = (
            [each.value for each in call.arguments if each.keyword in (None, "backend")][:1]
            for call in calls_to(source, START)
        )
        is_open = any([getattr(node, "value", None) for node in each] != ["nccl"] for each in backends)
        moves = Code.of(source).refers_to("torch.set_default_device", "torch.set_default_tensor_type")
        return not is_a_test_module(source) and (is_open or moves)

    return project.may_have(("init_process_group", "set_default_device", "set_default_tensor_type"), shows_it)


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
        if placement.is_by_default and State.GROUP not in world(m).cells:
            m.emit(CpuTensorSentToNccl(m.scene(call.site), guard, placement, ALWAYS, (), call.site_named(parameter)))


def _on_one_rank(timeline: Timeline) -> Iterator[Event]:
    logic, calls = timeline.logic, timeline.of(Act.COLLECTIVE)
    if not calls or any(each.may_do(Act.COLLECTIVE) for each in timeline.of(Act.UNSEEN)):
        return
    reached = {each.site.node for each in calls}
    first_ranks = is_first_rank(timeline.m)
    for call in calls if first_ranks else ():
        job = with_several_processes(timeline, call.path)
        path = logic.both(job, call.path)
        for first in (each for each in first_ranks if path != NEVER and logic.implies(path, each)):
            on_other_ranks = logic.both(job, -first)
            others = (each for each in calls if each.name == call.name and logic.overlap(each.path, on_other_ranks))
            # One that rank 0 is sure to make as well is no partner.
            if all(logic.implies(path, each.path) for each in others) and not _has_partner_elsewhere(call, reached):
                yield CollectiveOnOneRank(call.scene, call.name)


def _has_partner_elsewhere(call: Action, reached: set[tree.Node]) -> bool:
    """The other processes may make the call in a function that this run didn't reach."""
    source, function = call.site.source, f"torch.distributed.{call.name}"
    calls: list[tree.Node] = [*Code.of(source).calls_of(call.name)]
    if spec_of(function).model == "collective":
        calls += (source.parents[each] for each in Code.of(source).references(function))
    if (receiver := call.site.receiver) and call.name in _ALSO_LOCAL and not dotted_names(*receiver):
        calls = [each for each in calls if getattr(call.site.at(each).receiver, "text", None) == receiver.text]
    return any(each not in reached for each in calls)


def register(registry: Registry) -> None:
    registry.on(Called, _called, where=lambda spec: spec.model == "collective")
    review(registry, _on_one_rank)
