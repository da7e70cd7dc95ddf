"""A rank that is used as what it isn't: the index of a GPU, or a number."""

from __future__ import annotations

from torchlint.flow.events import Analysis, Event, Note, Remark, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, Const, Value, options
from torchlint.flow.values.text import Prefixed
from torchlint.library.core.registry import Registry
from torchlint.library.distributed.parallel import DISTRIBUTED
from torchlint.library.distributed.ranks import GLOBAL_RANK, RANK_READ_AS_TEXT
from torchlint.library.events import Assigned, Called, Compared, DeviceNamed
from torchlint.library.packages.environment import Environment
from torchlint.project.index import Project
from torchlint.project.launching import LOOPBACK, runs_on_one_machine
from torchlint.source import tree
from torchlint.source.references import Code


class GlobalRankUsedAsGpu(Event):
    guard: Guard
    origin: Note

    def is_on_one_machine(self, analysis: Analysis, project: Project) -> bool:
        """There the global rank is the local one."""
        return bool(analysis.events_of(_LoopbackRendezvous)) or project.fact(runs_on_one_machine)


class _LoopbackRendezvous(Remark):
    pass


class RankComparedAsText(Event):
    read: Note
    written: Site


def _compared(m: Machine, event: Compared) -> None:
    read, other, site = RANK_READ_AS_TEXT.of(event.value), event.other, event.site
    is_a_rank = isinstance(other, Const) and type(other.value) is int and other.value >= 0  # -1 is a sentinel
    if read and is_a_rank and isinstance(site.node, tree.Compare):
        m.emit(RankComparedAsText(m.scene(site), read, site.at(site.node.operands[event.is_on_the_right])))


def _address_set(m: Machine, event: Assigned) -> None:
    if isinstance(event.owner, Environment):
        _meets_at(m, event.value, event.site)


def _group_started(m: Machine, event: Called) -> None:
    _meets_at(m, event.call.named("init_method"), event.call.site)
    if m.external_symbol("<LOCAL_RANK>") in options(event.call.named("rank")):  # so the two ranks are the same
        m.emit(_LoopbackRendezvous(m.scene(event.call.site)))


def _meets_at(m: Machine, address: Value, site: Site) -> None:
    texts = (each.prefix if isinstance(each, Prefixed) else m.constant(each) for each in options(address))
    if any(isinstance(each, str) and LOOPBACK.match(each) for each in texts):
        m.emit(_LoopbackRendezvous(m.scene(site)))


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
            with m.assuming(when if _is_read_whenever_there_is_one(site, origin.site) else ALWAYS):
                m.emit(GlobalRankUsedAsGpu(m.scene(site), m.logic.both(guard, when), origin))


def _is_read_whenever_there_is_one(use: Site, read: Site) -> bool:
    """Whether it is assigned under no test of its own but that for a process group."""
    is_assigned = isinstance(read.parent.node, tree.Assign | tree.IfExp)
    is_near = use.source is read.source and use.source.scope(use.node) is read.source.scope(read.node)
    tests = [each for each in read.tests if each not in use.tests]
    return is_assigned and is_near and bool(tests) and all(map(_asks_for_a_group, tests))


def _asks_for_a_group(test: Code) -> bool:
    match test.node:
        case tree.BoolOp(left, "and", right):
            return all(_asks_for_a_group(test._replace(node=each)) for each in (left, right))
        case tree.Call(_, []):
            return test.refers_to("torch.distributed.is_initialized", "torch.distributed.is_available")
    return False


def _is_compared_with_the_gpus(site: Site) -> bool:
    return any(
        test.refers_to("torch.cuda.device_count") and test.refers_to("torch.distributed.get_rank")
        for test in site.tests
    )


def register(registry: Registry) -> None:
    registry.on(Assigned, _address_set, "MASTER_ADDR")
    registry.on(Called, _group_started, "torch.distributed.init_process_group")
    registry.on(Compared, _compared)
    registry.on(DeviceNamed, _device_named)
    registry.on(Called, _device_made, "torch.device")
    registry.on(Called, _wrapped, DISTRIBUTED)
