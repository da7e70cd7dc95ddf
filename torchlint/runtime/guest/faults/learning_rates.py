"""A learning rate that is used up long before training ends, or that never leaves zero."""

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

_SPENT = 1.001e-3  # of the highest rate
_DECAYED = 1.001e-2
_ENOUGH_STEPS = 5
_FOR_EPOCHS = (lr_scheduler.StepLR, lr_scheduler.MultiStepLR, lr_scheduler.ExponentialLR)


@dataclass
class _Schedule:
    peaks: list[float] = field(default_factory=list)  # for each group
    last_above: dict[float, int] = field(default_factory=dict)  # the last step with a rate above that share of the peak
    kind: type | None = None
    made: Line | None = None
    stepped: Line | None = None
    scheduler_steps: int = 0
    period: int = 0  # of a cosine
    epoch: int = 0  # in which the scheduler last stepped
    epochs: int = 0
    batches: int = 0  # of an epoch
    first_epoch_steps: int = 0
    is_for_each_batch: bool = False


class LearningRates(Check):
    """Follows a whole run, since it only reads numbers."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._schedules: dict[Optimizer, _Schedule] = {}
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
        schedule = self._schedules.setdefault(optimizer, _Schedule())
        if scheduler._step_count <= 1:
            is_alone = schedule.kind is None
            schedule.kind, schedule.made = type(scheduler) if is_alone else object, frames.current_line()
            schedule.period = scheduler.T_max if schedule.kind is lr_scheduler.CosineAnnealingLR else 0
            return
        schedule.scheduler_steps += 1
        if schedule.stepped is None:
            schedule.stepped = frames.current_line() if is_called_by_user() else schedule.made
        is_same_epoch = schedule.epoch == self._epoch == self._trained_in.get(optimizer)
        schedule.is_for_each_batch |= is_same_epoch and schedule.batches > 1 and scheduler.last_epoch > 1
        schedule.epoch = self._epoch

    def before_step(self, optimizer: Optimizer) -> None:
        schedule = self._schedules.setdefault(optimizer, _Schedule())
        if self._trained_in.get(optimizer) != self._epoch:
            self._trained_in[optimizer] = self._epoch
            schedule.epochs, schedule.batches = schedule.epochs + 1, schedule.batches or self._batches
        schedule.first_epoch_steps += schedule.epochs == 1
        rates: list[Any] = [group.get("lr") for group in optimizer.groups()]
        if not all(isinstance(each, (int, float)) for each in rates):  # reading a tensor would wait for the GPU
            rates = [1.0] * len(rates)
        schedule.peaks = list(map(max, rates, schedule.peaks + rates[len(schedule.peaks) :]))
        for share in (_SPENT, _DECAYED):
            if any(rate > share * peak for rate, peak in zip(rates, schedule.peaks)):
                schedule.last_above[share] = optimizer.steps

    def conclude(self) -> None:
        trained = {each: schedule for each, schedule in self._schedules.items() if each.steps >= _ENOUGH_STEPS}
        for optimizer, schedule in trained.items():
            if any(schedule.peaks):
                self._judge_decay(optimizer, schedule)
            # Beside one that trains, an optimizer may be waiting. A warm-up may keep a whole first epoch at zero.
            elif not any(any(each.peaks) for each in self._schedules.values()):
                is_waiting = schedule.scheduler_steps in (1, 2) or not (
                    schedule.scheduler_steps or self.watch.is_complete
                )
                if not is_waiting:
                    self._tell_of_zero(optimizer, schedule)

    def _judge_decay(self, optimizer: Optimizer, schedule: _Schedule) -> None:
        steps, spent, decayed = optimizer.steps, schedule.last_above[_SPENT], schedule.last_above[_DECAYED]
        is_spent = steps - spent >= max(spent, _ENOUGH_STEPS) and schedule.kind is not lr_scheduler.ReduceLROnPlateau
        trace = [(schedule.made, "the schedule is made")]
        if schedule.is_for_each_batch and schedule.period:
            # A period of whole epochs is a cycle that is meant.
            is_misfit = schedule.period < schedule.batches or (
                schedule.period == schedule.epochs and self.watch.is_complete
            )
            is_wrong = is_misfit and schedule.scheduler_steps >= 2 * schedule.period
            fact = f"the cosine ends after {schedule.period} of {steps} steps, and rises again"
        else:
            is_early = decayed <= schedule.first_epoch_steps and schedule.epochs > 1 and 3 * decayed <= steps
            is_wrong = schedule.is_for_each_batch and schedule.kind in _FOR_EPOCHS and (is_spent or is_early)
            fact = f"after {decayed} of {steps} steps, the rate is at most a hundredth of its highest"
        if is_wrong:
            self.watch.tell(
                "scheduler-wrong-unit",
                schedule.stepped,
                "this schedule expects a step for each epoch, and gets one for each batch",
                label="so it runs through far too early",
                help="step the scheduler once for each epoch",
                trace=[*trace, (optimizer.line, fact)],
            )
        elif is_spent:
            self.watch.tell(
                "learning-rate-spent",
                schedule.stepped or optimizer.line,
                f"after {spent} of {steps} steps, the learning rate is at most a thousandth of its highest",
                label="the rest of the training changes next to nothing",
                help="lay the schedule out for the number of steps that it gets",
                trace=[*trace, (optimizer.made, f"the rate is {max(schedule.peaks):.3g} at its highest")],
            )

    def _tell_of_zero(self, optimizer: Optimizer, schedule: _Schedule) -> None:
        is_unstepped = schedule.made and not schedule.scheduler_steps
        self.watch.tell(
            "scheduler-never-stepped" if is_unstepped else "learning-rate-spent",
            schedule.made or optimizer.made,
            f"the learning rate is 0 in all of {optimizer.steps} steps",
            label="so nothing is ever trained",
            help="call the scheduler's `step()`" if is_unstepped else "look at the rate, and at the schedule's length",
            trace=[(optimizer.line, "these steps change nothing")],
        )
