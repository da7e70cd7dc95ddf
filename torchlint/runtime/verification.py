"""`verify`: tries the fixes on each device, and decides which may be written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchlint.fixes.writing import write_atomically
from torchlint.runtime.attribution import (
    BAD,
    GOOD,
    Chosen,
    Experiment,
    is_inconclusive,
    left_out,
    may_fail_from_the_cut,
    works,
)
from torchlint.runtime.candidates import Candidates
from torchlint.runtime.comparing import Outcome
from torchlint.runtime.guest.protocol import Report

# From a device, and whether the trials are to be long ones, to a function that runs one.
TrialMaker = Callable[[str, bool], Callable[[Chosen], Report]]


@dataclass
class DeviceResult:
    device: str
    before: Report
    after: Report
    outcomes: dict[int, Outcome]


@dataclass
class Verification:
    candidates: Candidates
    devices: list[DeviceResult]
    accepted: Chosen
    runs: int
    written: Chosen = field(default_factory=frozenset)

    @property
    def has_failed(self) -> bool:
        breaks = any(outcome.verdict == "breaks" for each in self.devices for outcome in each.outcomes.values())
        ends = [each.after for each in self.devices]
        return breaks or not any(works(end) or is_inconclusive(end) or may_fail_from_the_cut(end) for end in ends)

    def write(self) -> None:
        """Raises OSError, and then that file and the later ones are as they were."""
        for path, document in self.candidates.documents.items():
            data = self.candidates.data(path, self.accepted)
            if data != document.data:
                write_atomically(path, document.data, data)
                self.written |= {i for i in self.accepted if self.candidates.fixes[i].filename == path}


def verify(candidates: Candidates, devices: Sequence[str], trials: TrialMaker) -> Verification:
    experiments, outcomes, discarded_runs = {}, {}, 0
    for device in devices:
        for is_long in (False, True):
            experiment = experiments[device] = Experiment(len(candidates.fixes), trials(device, is_long))
            outcomes[device] = experiment.outcomes()
            if is_long or not may_fail_from_the_cut(experiment.run(experiment.best)):
                break
            discarded_runs += experiment.runs
        _doubt_what_never_ran(candidates, experiment, outcomes[device])

    def is_shown_right(fix: int) -> bool:
        verdicts = {device: outcomes[device][fix].verdict for device in devices}
        # Where even the original can't be tried, a safe fix has the analysis to stand on, and an unsafe one nothing.
        is_doubted = any(
            verdict == "inconclusive" and (works(experiments[device].run(frozenset())) or not candidates.is_safe(fix))
            for device, verdict in verdicts.items()
        )
        return not is_doubted and any(v in GOOD for v in verdicts.values()) and not set(verdicts.values()) & set(BAD)

    accepted = frozenset(filter(is_shown_right, range(len(candidates.fixes))))
    # One device may rule out a fix that another's runs had relied on, so what would be written is run as it is.
    if any(each.verdict in (*BAD, "inconclusive") for device in devices for each in outcomes[device].values()):
        for device, experiment in experiments.items():
            if accepted and works(experiment.run(frozenset())):
                together = experiment.compare(frozenset(), accepted)
                if together.verdict not in GOOD:
                    outcome = Outcome(together.verdict, f"together: {together.detail}")
                    outcomes[device] |= dict.fromkeys(accepted, outcome)
                    accepted = frozenset()
    results = [
        DeviceResult(device, experiment.run(frozenset()), experiment.run(experiment.best), outcomes[device])
        for device, experiment in experiments.items()
    ]
    return Verification(candidates, results, accepted, discarded_runs + sum(e.runs for e in experiments.values()))


def _doubt_what_never_ran(candidates: Candidates, experiment: Experiment, outcomes: dict[int, Outcome]) -> None:
    """The analysis has seen all that a safe fix affects. An unsafe one may affect any code."""
    if missed := left_out(experiment.run(experiment.best)):
        for fix, outcome in outcomes.items():
            if outcome.verdict == "preserves":
                outcomes[fix] = Outcome("preserves" if candidates.is_safe(fix) else "inconclusive", missed)
