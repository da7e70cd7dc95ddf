"""Matches the collectives of a job's ranks: a group's first call on one rank meets its first on every other."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torchlint.runtime.guest.protocol import Crash, Line

if TYPE_CHECKING:
    from torchlint.runtime.journal import Process

_POINT_TO_POINT = ("send", "recv")


@dataclass(eq=False)
class Call:
    name: str
    channel: str  # the calls of one channel are matched in order
    ranks: list[int]  # who must take part: for a message, its sender and its receiver
    lines: list[Line]  # the user's, innermost first
    payload: Sequence[tuple[str, list[int]]] = ()  # dtypes and shapes
    root: int | None = None
    in_backward: bool = False
    by: str = ""  # "DDP" or "FSDP", if the program doesn't make the call itself
    handling: Crash | None = None  # in a `finally` or an `except`

    @property
    def sizes(self) -> list[tuple[str, int]]:
        return [(dtype, math.prod(shape)) for dtype, shape in self.payload]


@dataclass(eq=False)
class Rank:
    number: int
    job: DistributedJob
    process: Process
    has_left: bool = False
    left_at: Line | None = None
    made: set[Call] = field(default_factory=set)
    batches: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, dict[str, Any]] = field(default_factory=dict)


class DistributedJob:
    def __init__(self, size: int) -> None:
        self.size = size
        self.ranks: dict[int, Rank] = {}
        self.clash: dict[int, Call] = {}  # the first calls that met and didn't agree
        self._unmatched: dict[str, dict[int, deque[Call]]] = defaultdict(lambda: defaultdict(deque))
        self._receives_from_anyone = False

    def enter(self, rank: Rank, call: Call) -> None:
        rank.made.add(call)
        self._receives_from_anyone |= None in call.ranks
        queues = self._unmatched[call.channel]
        queues[rank.number].append(call)
        if len(queues[rank.number]) == 1:
            self._compare(rank, {number: queue[0] for number, queue in queues.items() if queue})
        while all(queues.get(number) for number in call.ranks):
            self._compare(rank, {number: queues[number].popleft() for number in set(call.ranks)})

    def _compare(self, rank: Rank, met: dict[int, Call]) -> None:
        if not self.clash and not all(_agree(met[rank.number], other) for other in met.values()):
            self.clash = dict(sorted(met.items()))

    def awaited(self, rank: int) -> list[tuple[Call, set[int]]]:
        """Each call that a rank has entered, with the ranks that haven't."""
        return [
            (queues[rank][0], {other for other in queues[rank][0].ranks if not queues.get(other)})
            for queues in self._unmatched.values()
            if queues.get(rank) and not (self._receives_from_anyone and queues[rank][0].name in _POINT_TO_POINT)
        ]


def _agree(one: Call, other: Call) -> bool:
    if one.name in _POINT_TO_POINT:  # gloo lets a buffer be larger than its message
        sent, received = (one, other) if one.name == "send" else (other, one)
        return all(a[0] != b[0] or a[1] <= b[1] for a, b in zip(sent.sizes, received.sizes, strict=False))
    if (one.name, one.root, one.sizes) != (other.name, other.root, other.sizes):
        return False
    # One rank may well broadcast into a flat buffer, but a [2, 3] is never meant to be added to a [3, 2].
    shapes = [(_squeezed(a), _squeezed(b)) for (_, a), (_, b) in zip(one.payload, other.payload, strict=True)]
    return "reduce" not in one.name or all(a == b or len(a) != len(b) for a, b in shapes)


def _squeezed(shape: list[int]) -> list[int]:
    return [size for size in shape if size != 1]
