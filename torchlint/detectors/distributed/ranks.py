"""A rank that is used as what it isn't: the index of a GPU, or a number."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, Const, Value
from torchlint.library.core.registry import Registry
from torchlint.library.distributed.parallel import DISTRIBUTED
from torchlint.library.distributed.ranks import GLOBAL_RANK, RANK_READ_AS_TEXT
from torchlint.library.events import Called, Compared, DeviceNamed
from torchlint.source import tree

_ONE_MACHINE = re.compile(r"(tcp://)?(localhost|127\.0\.0\.1)")


@dataclass(frozen=True)
class GlobalRankUsedAsGpu(Event):
    guard: Guard
    origin: Note


@dataclass(frozen=True)
class RankComparedAsText(Event):
    read: Note
    written: Site


def _compared(m: Machine, event: Compared) -> None:
    read, other, site = RANK_READ_AS_TEXT.of(event.value), event.other, event.site
    is_a_rank = isinstance(other, Const) and type(other.value) is int and other.value >= 0  # -1 is a sentinel
    if read and is_a_rank and isinstance(site.node, tree.Compare):
        m.emit(RankComparedAsText(m.scene(site), read, site.at(site.node.operands[event.is_on_the_right])))


def _device_named(m: Machine, event: DeviceNamed) -> None:
    if event.name != "device_map":
        _used_as_gpu_index(m, ALWAYS, event.value, event.call.site)


def _device_made(m: Machine, event: Called) -> None:
    _used_as_gpu_index(m, ALWAYS, event.call.argument(1, "index"), event.call.site)


def _wrapped(m: Machine, event: Called) -> None:
    for guard, gpus in m.alternatives(event.call.named("device_ids", NONE)):
        for index in gpus.elements(m).items[:1]:
            _used_as_gpu_index(m, guard, index, event.call.site)


def _used_as_gpu_index(m: Machine, guard: Guard, index: Value, site: Site) -> None:
    for when, option in m.alternatives(index):
        origin = GLOBAL_RANK.of(option)
        if origin and not any(map(_is_compared_with_the_gpus, (site, origin.site))):
            if not any(map(_ONE_MACHINE.match, m.source.mentions() | site.source.mentions())):
                m.emit(GlobalRankUsedAsGpu(m.scene(site), m.logic.both(guard, when), origin))


def _is_compared_with_the_gpus(site: Site) -> bool:
    tests = (each.test for each in site.source.ancestors(site.node) if isinstance(each, tree.If))
    return any({"device_count", "get_rank"} <= site.source.mentions(test) for test in tests)


def register(registry: Registry) -> None:
    registry.on(Compared, _compared)
    registry.on(DeviceNamed, _device_named)
    registry.on(Called, _device_made, "torch.device")
    registry.on(Called, _wrapped, DISTRIBUTED)
