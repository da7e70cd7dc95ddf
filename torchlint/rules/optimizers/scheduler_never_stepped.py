from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.discarded import SchedulerUnused
from torchlint.rules.rule import Context, Report, rule
from torchlint.source.testing import is_a_test_module


@rule(
    "TL419",
    "scheduler-never-stepped",
    "A scheduler is made, and nothing can step it",
    on=SchedulerUnused,
    is_local=True,
)
def check(event: SchedulerUnused, context: Context) -> Iterator[Report]:
    scene = event.scene
    if scene.is_possible() and not scene.error_is_expected and not is_a_test_module(scene.site.source):
        yield Report(
            "warning",
            "this scheduler is never used",
            label="so the learning rate stays as it starts",
            help="keep it in a variable, and step it in the training loop",
        )
