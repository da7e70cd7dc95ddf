"""A learning rate that is used up long before training ends, or that never leaves zero."""

from __future__ import annotations

from torch.optim import lr_scheduler

from .events import Check, Optimizer
from .places import counted
from .schedules import DECAYED, SPENT, Schedule, Schedules
from .watch import Watch

_ENOUGH_STEPS = 5
_FOR_EPOCHS = (lr_scheduler.StepLR, lr_scheduler.MultiStepLR, lr_scheduler.ExponentialLR)


class LearningRates(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._schedules = Schedules(watch)
        watch.add(self._schedules)

    def conclude(self) -> None:
        trained = {
            each: schedule for each, schedule in self._schedules.by_optimizer.items() if each.steps >= _ENOUGH_STEPS
        }
        is_all_zero = not any(any(each.peaks) for each in self._schedules.by_optimizer.values())
        for optimizer, schedule in trained.items():
            if any(schedule.peaks):
                self._judge_decay(optimizer, schedule)
            # Beside one that trains, an optimizer may be waiting. A warm-up may keep a whole first epoch at zero.
            elif is_all_zero and (schedule.scheduler_steps > 2 if schedule.scheduler_steps else self.watch.is_complete):
                self._tell_of_zero(optimizer, schedule)

    def _judge_decay(self, optimizer: Optimizer, schedule: Schedule) -> None:
        steps, spent, decayed = optimizer.steps, schedule.last_above[SPENT], schedule.last_above[DECAYED]
        is_spent = steps - spent >= max(spent, _ENOUGH_STEPS) and schedule.kind is not lr_scheduler.ReduceLROnPlateau
        # One drop by hand starts another phase, and a rate that rises is warming up.
        is_spent = is_spent and schedule.drops >= (1 if schedule.kind else 2)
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
        elif self.watch.is_complete and 1 < 2 * schedule.scheduler_steps <= steps == schedule.length:
            self.watch.tell(
                "scheduler-wrong-unit",
                schedule.stepped,
                f"this schedule is for all {steps} batches, and gets {counted(schedule.scheduler_steps, 'step')}",
                label="so it never gets past its start",
                help="step the scheduler once for each batch",
                trace=trace,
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

    def _tell_of_zero(self, optimizer: Optimizer, schedule: Schedule) -> None:
        is_unstepped = schedule.made and not schedule.scheduler_steps
        self.watch.tell(
            "scheduler-never-stepped" if is_unstepped else "learning-rate-spent",
            schedule.made or optimizer.made,
            f"the learning rate is 0 in all of {optimizer.steps} steps",
            label="so nothing is ever trained",
            help="call the scheduler's `step()`" if is_unstepped else "look at the rate, and at the schedule's length",
            trace=[(optimizer.line, "these steps change nothing")],
        )
