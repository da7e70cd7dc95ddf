"""`verify`: tries the fixes on each device, and decides which may be written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from torchlint.fixes.applying import write_atomically
from torchlint.runtime.attribution import BAD, GOOD, Chosen, Experiment, Outcome, is_inconclusive, works
from torchlint.runtime.candidates import Candidates
from torchlint.runtime.guest.protocol import Report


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
        return breaks or not any(works(each.after) or is_inconclusive(each.after) for each in self.devices)

    def write(self) -> None:
        """Raises OSError, and then that file and the later ones are as they were."""
        for path, document in self.candidates.documents.items():
            data = self.candidates.data(path, self.accepted)
            if data != document.data:
                write_atomically(path, document.data, data)
                self.written |= {i for i in self.accepted if self.candidates.fixes[i].filename == path}


def verify(candidates: Candidates, devices: Sequence[str], trial: Callable[[str, Chosen], Report]) -> Verification:
    count = len(candidates.fixes)
    experiments = {device: Experiment(count, partial(trial, device)) for device in devices}
    outcomes = {device: experiment.outcomes() for device, experiment in experiments.items()}
    verdicts = [{outcomes[device][fix].verdict for device in devices} for fix in range(count)]
    accepted = frozenset(fix for fix in range(count) if verdicts[fix] & set(GOOD) and not verdicts[fix] & set(BAD))
    # One device may rule out a fix that another's runs had relied on, so what would be written is run as it is.
    if any(verdict & set(BAD) for verdict in verdicts):
        for device, experiment in experiments.items():
            together = experiment.compare(frozenset(), accepted) if works(experiment.run(frozenset())) else None
            if together and together.verdict in BAD:
                outcomes[device] |= dict.fromkeys(accepted, Outcome(together.verdict, f"together: {together.detail}"))
                accepted = frozenset()
    results = [
        DeviceResult(device, experiment.run(frozenset()), experiment.run(experiment.best), outcomes[device])
        for device, experiment in experiments.items()
    ]
    return Verification(candidates, results, accepted, sum(each.runs for each in experiments.values()))
