from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.schedule_units import ScheduledInWrongUnit
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL418",
    "scheduler-wrong-unit",
    "A schedule for epochs steps on every batch, or the reverse",
    on=ScheduledInWrongUnit,
)
def check(event: ScheduledInWrongUnit, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        unit, other = ("epoch", "batch") if event.counts_epochs else ("batch", "epoch")
        yield Report(
            "warning",
            f"this schedule expects a step for each {unit}, and gets one for each {other}",
            label="so it runs through far too early" if event.counts_epochs else "so it never gets past its start",
            help=f"step the scheduler once for each {unit}",
            trace=event.trace,
        )
