"""Follows each optimizer's learning rate, and how its scheduler steps. It only reads numbers, so it never stops."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch.optim import lr_scheduler

from .. import frames
from ..protocol import Line
from .events import Check, Optimizer
from .places import is_called_by_user
from .watch import Watch

SPENT = 1.001e-3  # of the highest rate
DECAYED = 1.001e-2


@dataclass
class Schedule:
    peaks: list[float] = field(default_factory=list)  # for each group
    last_above: dict[float, int] = field(default_factory=dict)  # the last step with a rate above that share of the peak
    kind: type | None = None
    made: Line | None = None
    stepped: Line | None = None
    scheduler_steps: int = 0
    length: int = 0  # if the scheduler knows it
    rate: float = 0  # the latest, of the first group
    drops: int = 0  # since it last rose
    period: int = 0  # of a cosine
    epoch: int = 0  # in which the scheduler last stepped
    epochs: int = 0
    batches: int = 0  # of an epoch
    first_epoch_steps: int = 0
    is_for_each_batch: bool = False


class Schedules(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.by_optimizer: dict[Optimizer, Schedule] = {}
        self._epoch = self._batches = 0
        self._trained_in: dict[Optimizer, int] = {}

    def epoch_began(self, loader: Any) -> None:
        self._epoch, self._batches = self._epoch + 1, 0
        with suppress(TypeError):
            # An iterable dataset's `__len__` is the program's code, and may be slow or have effects.
            self._batches = 0 if loader._dataset_kind else len(loader.batch_sampler)

    def scheduled(self, scheduler: Any) -> None:
        optimizer = self.watch.optimizers.get(scheduler.optimizer)
        if optimizer is None:
            return
        schedule = self.by_optimizer.setdefault(optimizer, Schedule())
        if scheduler._step_count <= 1:
            is_alone = schedule.kind is None
            schedule.kind, schedule.made = type(scheduler) if is_alone else object, frames.current_line()
            schedule.period = scheduler.T_max if schedule.kind is lr_scheduler.CosineAnnealingLR else 0
            schedule.length = _length(scheduler)
            return
        schedule.scheduler_steps += 1
        if schedule.stepped is None:
            schedule.stepped = frames.current_line() if is_called_by_user() else schedule.made
        is_same_epoch = schedule.epoch == self._epoch == self._trained_in.get(optimizer)
        schedule.is_for_each_batch |= is_same_epoch and schedule.batches > 1 and scheduler.last_epoch > 1
        schedule.epoch = self._epoch

    def before_step(self, optimizer: Optimizer) -> None:
        schedule = self.by_optimizer.setdefault(optimizer, Schedule())
        if self._trained_in.get(optimizer) != self._epoch:
            self._trained_in[optimizer] = self._epoch
            schedule.epochs, schedule.batches = schedule.epochs + 1, schedule.batches or self._batches
        schedule.first_epoch_steps += schedule.epochs == 1
        rates: list[Any] = [group.get("lr") for group in optimizer.groups()]
        if not all(isinstance(each, (int, float)) for each in rates):  # reading a tensor would wait for the GPU
            rates = [1.0] * len(rates)
        if rates[0] != schedule.rate:
            schedule.rate, schedule.drops = rates[0], schedule.drops + 1 if rates[0] < schedule.rate else 0
        schedule.peaks = list(map(max, rates, schedule.peaks + rates[len(schedule.peaks) :]))
        for share in (SPENT, DECAYED):
            if any(rate > share * peak for rate, peak in zip(rates, schedule.peaks)):
                schedule.last_above[share] = optimizer.steps


def _length(scheduler: Any) -> int:
    """transformers gives it to a `partial`."""
    keywords = getattr(getattr(scheduler, "lr_lambdas", [None])[0], "keywords", {})
    lengths = (vars(scheduler).get("T_max"), vars(scheduler).get("total_steps"), keywords.get("num_training_steps"))
    return next((each for each in lengths if isinstance(each, int)), 0)
