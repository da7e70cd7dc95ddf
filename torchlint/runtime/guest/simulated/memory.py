"""Counts the bytes of each GPU's live storages, in the caching allocator's blocks. Nothing is cached or reserved."""

from __future__ import annotations

import contextlib
import weakref
from collections import defaultdict
from typing import Any

_BLOCK = 512
_BYTES = "allocated_bytes active_bytes requested_bytes reserved_bytes".split()
_BLOCKS = "allocation active segment".split()
_EVENTS = "num_alloc_retries num_ooms max_split_size num_sync_all_streams num_device_alloc num_device_free".split()


class Statistic:
    __slots__ = ("allocated", "at_reset", "current", "peak")

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.at_reset = 0

    def add(self, amount: int) -> None:
        self.allocated += amount
        self.current += amount
        if self.current > self.peak:
            self.peak = self.current

    def as_dict(self) -> dict[str, int]:
        freed = self.allocated + self.at_reset - self.current
        return {"current": self.current, "peak": self.peak, "allocated": self.allocated, "freed": freed}


_usage: dict[int, tuple[Statistic, Statistic]] = defaultdict(lambda: (Statistic(), Statistic()))  # bytes, blocks
_live: dict[Any, tuple[int, int]] = {}  # a storage's weak reference -> its GPU and its size
# A storage can die at any moment, so no Python runs then: an exception from a signal would be lost in it.
_dead: list[Any] = []


def count(storage: Any, gpu: int | None) -> None:
    """Records where a storage is now, and how large. None is for no GPU."""
    reference = weakref.ref(storage, _dead.append)
    if reference in _live:
        _release(reference)
    size = -(-storage.nbytes() // _BLOCK) * _BLOCK
    if gpu is not None and size and storage.device.type == "cpu":  # and not a fake tensor's
        if _dead:
            _release_the_dead()
        _live[reference] = gpu, size
        in_bytes, in_blocks = _usage[gpu]
        in_bytes.add(size)
        in_blocks.add(1)


def _release(reference: Any) -> None:
    gpu, size = _live.pop(reference)
    in_bytes, in_blocks = _usage[gpu]
    in_bytes.current -= size
    in_blocks.current -= 1


def _release_the_dead() -> None:
    with contextlib.suppress(IndexError):  # another thread may take the last one
        while _dead:
            _release(_dead.pop())


def usage(gpu: int) -> tuple[Statistic, Statistic]:
    """In bytes, and in blocks."""
    _release_the_dead()
    return _usage[gpu]


def reset_peaks(gpu: int) -> None:
    for statistic in usage(gpu):
        statistic.peak = statistic.current


def reset_totals(gpu: int) -> None:
    for statistic in usage(gpu):
        statistic.allocated, statistic.at_reset = 0, statistic.current


def statistics(gpu: int) -> dict[str, Any]:
    """In the form of `torch.cuda.memory_stats_as_nested_dict`."""
    in_bytes, in_blocks = usage(gpu)
    zero = Statistic()
    pooled = {
        **dict.fromkeys(_BYTES, in_bytes),
        **dict.fromkeys(_BLOCKS, in_blocks),
        **dict.fromkeys(("inactive_split", "inactive_split_bytes"), zero),
    }
    return {
        **{
            name: {"all": each.as_dict(), "large_pool": each.as_dict(), "small_pool": zero.as_dict()}
            for name, each in pooled.items()
        },
        **{name: zero.as_dict() for name in ("oversize_allocations", "oversize_segments")},
        **dict.fromkeys(_EVENTS, 0),
    }
