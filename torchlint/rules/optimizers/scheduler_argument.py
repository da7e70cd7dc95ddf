from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.schedulers import SchedulerGivenWrongArgument
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL414",
    "scheduler-argument",
    "A scheduler lacks its metric, or takes a loss for an epoch",
    on=SchedulerGivenWrongArgument,
)
def check(event: SchedulerGivenWrongArgument, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable() and not event.scene.error_is_expected:
        yield Report(
            "error",
            f"`{event.kind}` "
            + ("takes this loss for the number of an epoch" if event.loss else "needs the metric that it watches"),
            label="the schedule never advances as it should" if event.loss else "raises TypeError",
            help="only `ReduceLROnPlateau.step` takes a metric",
            trace=(Note(event.made, "the scheduler is made here"),),
        )
