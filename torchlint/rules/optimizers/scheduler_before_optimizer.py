from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.schedulers import ScheduledEarly
from torchlint.library.core.versions import SCHEDULES_FIRST, Share
from torchlint.rules.rule import Context, Report, rule


@rule("TL412", "scheduler-before-optimizer", "A scheduler steps before its optimizer has", on=ScheduledEarly)
def check(event: ScheduledEarly, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and context.versions.share(SCHEDULES_FIRST) is not Share.ALL:
        yield Report(
            "warning",
            "the scheduler steps before the optimizer, so the first learning rate is skipped",
            label="shifts the whole schedule by one",
            help="step the scheduler after the optimizer",
            trace=event.trace,
        )
