"""GPU memory that grows with every step, fast enough to fill the device.

Slow growth is mostly by design: a list of metrics, a cache, a replay buffer.
"""

from __future__ import annotations

import torch

from ..protocol import Line
from .events import Check, Optimizer
from .keepers import Keepers
from .watch import Watch

_STEPS = 1000  # within which the device must be full
_ENOUGH = 4  # increases in a row, not counting the first step's


class MemoryGrowth(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._optimizer: Optimizer | None = None
        self._used: list[int] = []
        self._capacity = 0
        self._is_bounded = False
        self._keeper: Line | None = None
        self._keepers = Keepers(watch)
        watch.add(self._keepers)

    def after_step(self, optimizer: Optimizer) -> None:
        self._optimizer = self._optimizer or optimizer
        if self._is_bounded or optimizer is not self._optimizer or not torch.cuda.is_initialized():
            return
        device = next((each.device for each in optimizer.parameters() if each.is_cuda), None)
        if device is None or len(self._used) > _STEPS:
            self._is_bounded = True
            return
        self._capacity = self._capacity or torch.cuda.get_device_properties(device).total_memory
        self._used.append(torch.cuda.memory_allocated(device))
        if len(self._used) > 2 and (self._used[-1] - self._used[-2]) * _STEPS < self._capacity - self._used[0]:
            self._is_bounded = True
        elif len(self._used) == 3:
            self._keepers.search(lambda line: setattr(self, "_keeper", line), of_graphs=False)

    def conclude(self) -> None:
        increases = len(self._used) - 2
        if self._is_bounded or increases < _ENOUGH or self._optimizer is None or "graph-kept" in self.watch.told:
            return
        rate = (self._used[-1] - self._used[1]) / increases
        self.watch.tell(
            "memory-grows",
            self._keeper or self._optimizer.line,
            f"GPU memory grows by {rate / 2**20:.1f} MiB with each step",
            label=f"at this rate the device is full after {int((self._capacity - self._used[0]) / rate)} steps",
            help="keep numbers, or copies on the CPU, in place of each step's tensors",
            trace=[(self._optimizer.line, f"it has grown in each of {increases} steps")],
        )
