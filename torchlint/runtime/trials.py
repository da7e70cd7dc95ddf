"""The runs of one program on one device, which are cut short at the same points so that they can be compared."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from torchlint.runtime.attribution import Chosen
from torchlint.runtime.candidates import Candidates
from torchlint.runtime.guest.protocol import Report
from torchlint.runtime.job import Job
from torchlint.runtime.launching import plan_for, run_captured

_SHARE_OF_THE_TIMEOUT = 0.1


@dataclass(frozen=True)
class Trials:
    """A long trial cuts no loop until it has had its share of the time, and forces no branch."""

    job: Job
    candidates: Candidates
    timeout: float
    is_contained: bool
    device: str
    is_long: bool = False
    _schedule: dict[str, int] = field(default_factory=dict, init=False)

    def __call__(self, chosen: Chosen) -> Report:
        plan = replace(
            plan_for(self.job, self.device),
            sources=self.candidates.sources(chosen),
            is_contained=self.is_contained,
            is_compared=True,
            forces_branches=self.is_contained and not self.is_long,  # a branch may do anything, so never for real
            seconds_uncut=self.timeout * _SHARE_OF_THE_TIMEOUT * self.is_long,
            schedule=dict(self._schedule),
        )
        report = run_captured(self.job, plan, self.timeout, self.candidates.changed_files(chosen))
        self._schedule.update(report.schedule)
        return report
