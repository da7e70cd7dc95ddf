"""The numbers that a launcher gives to each process."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, is_none
from torchlint.flow.values.facts import AS_INT, MINIMUM, TYPE, Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.world import models
from torchlint.source import tree

GLOBAL_RANK = Fact[Note]()
RANK_READ_AS_TEXT = Fact[Note]()
VARIABLES = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_ONE_MACHINE = re.compile(r"(tcp://)?(localhost|127\.0\.0\.1)")


@dataclass(frozen=True)
class GlobalRankUsedAsGpu(Event):
    guard: Guard
    origin: Note


@dataclass(frozen=True)
class RankComparedAsText(Event):
    read: Note
    written: Site


class RankText(Symbol):
    """One of the launcher's variables, as `os.environ` gives it."""

    __slots__ = ()

    def __init__(self, m: Machine, name: str, site: Site) -> None:
        super().__init__()
        number = _rank(m, name, Note(site, f"`{name}` counts the processes of all machines"))
        RANK_READ_AS_TEXT.learn(self, Note(site, f"`{name}` is read as a string"))
        AS_INT.learn(self, number)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        operands = getattr(site.node, "operands", None)
        if operands and isinstance(other, Const) and type(other.value) is int and other.value >= 0:  # -1 is a sentinel
            read = RANK_READ_AS_TEXT.of(self)
            assert read is not None
            m.emit(RankComparedAsText(m.scene(site), read, site.at(operands[reflected])))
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


@models("torch.distributed.get_rank")
def _get_rank(m: Machine, call: Call) -> Value:
    group = call.argument(0, "group")
    if group is not ABSENT and not is_none(group):
        return UNKNOWN
    return _rank(m, "RANK", Note(call.site, "this counts the processes of all machines"))


def is_first(m: Machine) -> list[Guard]:
    """For each kind of rank, when this process has rank 0."""
    ranks = (m.external_symbol(f"<{name}>") for name in ("RANK", "LOCAL_RANK"))
    return [rank.ask(m, "==", 0) for rank in ranks if rank.answers]


def used_as_gpu_index(m: Machine, guard: Guard, index: Value, site: Site) -> None:
    origin = GLOBAL_RANK.of(index)
    is_checked = isinstance(origin, Note) and any(_is_compared_with_the_gpus(each) for each in (site, origin.site))
    if (
        isinstance(origin, Note)
        and not is_checked
        and not any(map(_ONE_MACHINE.match, m.source.mentions() | site.source.mentions()))
    ):
        m.emit(GlobalRankUsedAsGpu(m.scene(site), guard, origin))


def _is_compared_with_the_gpus(site: Site) -> bool:
    tests = (each.test for each in site.source.ancestors(site.node) if isinstance(each, tree.If))
    return any({"device_count", "get_rank"} <= site.source.mentions(test) for test in tests)


def text_joined(m: Machine, start: str, rest: Value, site: Site) -> None:
    for guard, index in m.alternatives(rest) if start == "cuda:" else ():
        used_as_gpu_index(m, guard, index, site)
