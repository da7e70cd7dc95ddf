from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.schedulers import ScheduledTwice
from torchlint.fixes.conversions import subject
from torchlint.rules.rule import Context, Report, rule


@rule("TL413", "scheduler-stepped-twice", "A scheduler steps twice for one round of training", on=ScheduledTwice)
def check(event: ScheduledTwice, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error",
            f"{subject(event.scene.site, 'the scheduler')} steps a second time, with no training in between",
            label="the schedule runs twice as fast",
            help="drop one of the two",
            trace=event.trace,
        )
