"""The process group, and the calls that every process has to make."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library import ranks, tables
from torchlint.library.places import Placement, cases, placement_of
from torchlint.library.tensors import as_tensors
from torchlint.library.timeline import Act, Action, Timeline, record, reviews
from torchlint.library.world import MODELS, State, models, world
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import nodes_of

_TENSOR_ARGUMENT = {
    "all_reduce": 0,
    "broadcast": 0,
    "reduce": 0,
    "gather": 0,
    "all_gather": 1,
    "all_gather_into_tensor": 1,
}
_GROUP_ARGUMENT = {"barrier": 0, "all_reduce": 2, "broadcast": 2, "reduce": 3, "gather": 3}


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


@models("torch.distributed.init_process_group")
def _start(m: Machine, call: Call) -> Value:
    def named(backend: Value) -> Value:
        name = backend.value if isinstance(backend, Const) else None
        return Const(name, call.site, why="NCCL works on GPU tensors only")

    m.write(world(m), State.BACKEND, m.replace(call.argument(0, "backend"), named))
    return UNKNOWN


def _collective(name: str, m: Machine, call: Call) -> Value:
    if call.argument(_GROUP_ARGUMENT.get(name, 2), "group") is not ABSENT:
        return UNKNOWN
    record(m, Act.COLLECTIVE, call.site, name=name)
    position = _TENSOR_ARGUMENT.get(name)
    tensor = as_tensors(m, call.argument(position, "tensor")) if position is not None else UNKNOWN
    for guard, placement in cases(m, placement_of(m, tensor), Placement):
        for when, backend in cases(m, world(m).cell(State.BACKEND), Const) if placement.place.kind == "cpu" else ():
            if backend.value == "nccl":
                written, when = call.site_of(position, "tensor"), m.logic.both(when, world(m).has(m, "cuda"))
                m.emit(CpuTensorSentToNccl(m.scene(call.site), guard, placement, when, backend.trace, written))
    return UNKNOWN


@reviews
def _on_one_rank(timeline: Timeline) -> Iterator[Event]:
    logic, calls = timeline.logic, timeline.of(Act.COLLECTIVE)
    if not calls or any(each.subject is UNKNOWN and each.name != "gradients" for each in timeline.of(Act.UNSEEN)):
        return
    reached = {each.site.node for each in calls}
    for first in ranks.is_first(timeline.m):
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
    return not _calls_of(call.site.source, call.name) <= reached


@per_source
def _calls_of(source: Source, name: str) -> set[tree.Node]:
    return {node for node in nodes_of(source, tree.Call) if name in source.mentions(node.func)}


MODELS.update({f"torch.distributed.{name}": partial(_collective, name) for name in tables.COLLECTIVES})
