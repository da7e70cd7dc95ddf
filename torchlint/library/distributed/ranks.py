"""The numbers that a launcher gives to each process."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Remark, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value, is_none
from torchlint.flow.values.facts import AS_INT, MINIMUM, TYPE, Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Timeline
from torchlint.library.core.world import publish, world
from torchlint.library.events import Compared
from torchlint.library.facts.lookup import cases
from torchlint.source import tree

GLOBAL_RANK = Fact[Note]()
RANK_READ_AS_TEXT = Fact[Note]()
LAUNCHER_VARIABLES = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


class _GroupAskedFor(Remark):
    is_there: Guard


class RankText(Symbol):
    """One of the launcher's variables, as `os.environ` gives it."""

    __slots__ = ()

    def __init__(self, m: Machine, name: str, site: Site) -> None:
        super().__init__()
        number = _rank(m, name, Note(site, f"`{name}` counts the processes of all machines"))
        RANK_READ_AS_TEXT.learn(self, Note(site, f"`{name}` is read as a string"))
        AS_INT.learn(self, number)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if isinstance(site.node, tree.Compare):
            publish(m, Compared(operator, self, other, site, reflected))
        return None


def _rank(m: Machine, name: str, origin: Note) -> Symbol:
    rank = m.external_symbol(f"<{name}>")
    rank.excluded = (None, "")
    TYPE.learn(rank, "builtins.int")
    MINIMUM.learn(rank, 0)
    source, node = origin.site
    is_only_compared = isinstance(source.parents.get(node), tree.Compare) and GLOBAL_RANK.of(rank) is not None
    if name == "RANK" and not is_only_compared:
        GLOBAL_RANK.learn(rank, origin)
    return rank


def _is_about_all_processes(call: Call) -> bool:
    group = call.argument(0, "group")
    return group is ABSENT or is_none(group)


def _get_rank(m: Machine, call: Call) -> Value:
    return global_rank(m, call.site) if _is_about_all_processes(call) else UNKNOWN


def _get_world_size(m: Machine, call: Call) -> Value:
    return world_size(m) if _is_about_all_processes(call) else UNKNOWN


def _has_a_group(m: Machine, call: Call) -> Value:
    answer = Symbol()
    m.emit(_GroupAskedFor(m.scene(call.site), answer.truth(m)))
    return answer


def world_size(m: Machine) -> Symbol:
    return process_index(m, "WORLD_SIZE")


def with_several_processes(timeline: Timeline, path: Guard) -> Guard:
    """What holds in a job of several processes: a launcher and a group, as far as the path allows for them."""
    m, logic = timeline.m, timeline.logic
    launched = [-unset for name, (unset, _) in world(m).environment.items() if name in LAUNCHER_VARIABLES]
    answers = [each.is_there for each in timeline.events if isinstance(each, _GroupAskedFor)]
    premise = world_size(m).ask(m, ">", 1)
    for usual in (*launched, *answers):
        if logic.overlap(narrower := logic.both(premise, usual), path):
            premise = narrower
    return premise


def global_rank(m: Machine, site: Site) -> Symbol:
    return _rank(m, "RANK", Note(site, "this counts the processes of all machines"))


def is_first_rank(m: Machine) -> list[Guard]:
    """For each kind of rank, when this process has rank 0."""
    return [rank.ask(m, "==", 0) for rank in known_ranks(m) if rank.answers]


def known_ranks(m: Machine) -> list[Symbol]:
    return [*(m.external_symbol(f"<{name}>") for name in ("RANK", "LOCAL_RANK")), *world(m).ranks]


def given_as_rank(m: Machine, value: Value) -> None:
    for _, rank in cases(m, value, Symbol):
        if rank not in known_ranks(m):
            MINIMUM.learn(rank, 0)
            world(m).ranks.append(rank)


def process_index(m: Machine, name: str) -> Symbol:
    """A rank as a framework gives it."""
    rank = m.external_symbol(f"<{name}>")
    MINIMUM.learn(rank, 0)
    return rank


def is_main_process(m: Machine, name: str = "RANK") -> Value:
    return m.boolean(process_index(m, name).ask(m, "==", 0))


def register(registry: Registry) -> None:
    registry.function(_get_rank, "torch.distributed.get_rank")
    registry.function(_get_world_size, "torch.distributed.get_world_size")
    registry.function(_has_a_group, "torch.distributed.is_initialized", "torch.distributed.is_available")
