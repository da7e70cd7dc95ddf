"""All the findings of a run, and what it says about those of `check`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, cast

from torchlint.config.settings import Configuration
from torchlint.diagnosis.causes import finding_at
from torchlint.engine.runs import Run
from torchlint.engine.suppressions import Suppressions
from torchlint.engine.workers import Worker
from torchlint.findings import Finding, Severity
from torchlint.flow.events import Site
from torchlint.rehearsal.branches import parting_branches
from torchlint.rehearsal.coverage import Coverage
from torchlint.rehearsal.crashes import crash_finding
from torchlint.rehearsal.places import Places, as_step, file_and_cell, on_other_lines
from torchlint.rules.registry import find_rule, rules_with
from torchlint.runtime.guest.protocol import Report, Sighting
from torchlint.source import tree
from torchlint.source.workspace import Workspace


@dataclass(frozen=True)
class RunFinding(Finding):
    check: Literal["confirmed"] | None = None  # `check` reports it too


@dataclass(frozen=True)
class Review:
    findings: Sequence[RunFinding] = ()
    confirmed: Sequence[Finding] = ()  # of `check`, like the next
    not_seen: Sequence[Finding] = ()


def review(report: Report, program: Path, run: Run) -> Review:
    """Raises WorkerError."""
    lines = [*report.lines, *(line for crash in report.crashes for line in crash.own_lines)]
    ran = sorted(filter(Path.is_file, {file_and_cell(name)[0] for name, _ in lines}))
    if not (ran or report.crashes or report.hang or report.sightings):
        return Review()
    results = run.check([each for each in ran if not run.configuration.excludes(each)])
    checked = [finding for result in results for finding in result.findings]
    with closing(Worker(cache=run.cache_folder)) as worker:
        return worker.run(partial(_review, report, program, ran, checked, run.configuration))


def _review(
    report: Report,
    program: Path,
    files: Sequence[Path],
    checked: Sequence[Finding],
    configuration: Configuration,
    workspace: Workspace,
) -> Review:
    places = Places(workspace, program)
    seen: list[Finding] = []
    for finding in _seen(report, places, files, configuration):
        if not any(_are_one_fault(finding, other, places) for other in seen):
            seen.append(finding)
    twins = [[each for each in checked if _are_one_fault(finding, each, places)] for finding in seen]
    findings = [
        RunFinding(**vars(_joined(finding, own[0]) if own else finding), check="confirmed" if own else None)
        for finding, own in zip(seen, twins, strict=True)
    ]
    confirmed = [each for each in checked if any(each in own for own in twins)]
    stops = [*report.stopped_in, *(line for crash in report.crashes for line in crash.own_lines)]
    coverage = Coverage(*(filter(None, map(places.statement_at, each)) for each in (report.lines, stops)))
    sighted = [_finding(each, places) for each in report.sightings]  # also those that a comment on their trace silences
    unseen = (e for e in checked if e not in confirmed and not any(_are_one_fault(own, e, places) for own in sighted))
    others = [(each, places.statement_of(each)) for each in unseen]
    return Review(findings, confirmed, [each for each, site in others if site and coverage.has_run(site)])


def _seen(report: Report, places: Places, files: Sequence[Path], configuration: Configuration) -> Iterator[Finding]:
    """What ended the run is told whatever the configuration says."""
    crashes = {(e.kind, *map(tuple, e.own_lines[-1:])): e for e in reversed(report.crashes)}  # ranks fail alike
    silent = [_finding(each, places) for each in report.sightings]
    silent = [
        configuration.settings(e.filename).graded(e) for e in silent if not _is_silenced(e, places, configuration)
    ]
    for crash in reversed(crashes.values()):
        if not crash.is_beyond_the_simulation and (finding := crash_finding(crash, places, files, configuration)):
            cause = next((each for each in silent if each.code == finding.code), None)  # seen before it led to this
            yield _joined(finding, cause) if cause and finding.message.startswith(crash.kind) else finding
    if report.hang:
        hang = _finding(report.hang, places)
        yield replace(hang, trace=(*parting_branches(report.hang, places), *hang.trace))
    yield from silent


def _finding(sighting: Sighting, places: Places) -> Finding:
    rule, here = find_rule(sighting.rule), places.step(sighting.line, sighting.label)
    finding = finding_at(here, rule.code, rule.name, sighting.message, sighting.help, places.steps(sighting.trace))
    return replace(finding, severity=cast(Severity, sighting.severity))


def _is_silenced(finding: Finding, places: Places, configuration: Configuration) -> bool:
    """A comment counts on a line of the trace too, where `check` may have reported the same fault."""
    if configuration.excludes(finding.filename) or finding.code not in configuration.run_rules(finding.filename):
        return True
    return any(
        Suppressions(site.source, rules_with()).silences(finding.code, site) for site in _statements(finding, places)
    )


def _statements(finding: Finding, places: Places) -> list[Site]:
    return list(filter(None, [places.statement_of(finding), *map(places.statement_of, finding.trace)]))


def _are_one_fault(one: Finding, other: Finding, places: Places) -> bool:
    """One rule, and the place of either is a statement that the other shows."""
    if one.code != other.code or one.name != other.name:
        return False
    if (one.filename, one.cell, one.location) == (other.filename, other.cell, other.location):
        return True
    own, others = ([_identity(each) for each in _statements(finding, places)] for finding in (one, other))
    return bool(set(own[:1]) & set(others) or set(others[:1]) & set(own))


def _identity(site: Site) -> tuple[Path, type[tree.Node], int]:
    return site.source.path, type(site.node), site.node.start


def _joined(seen: Finding, cause: Finding) -> Finding:
    """`cause` is where the code must change, and has any fix. `seen` adds what happened."""
    if seen.message == cause.message:
        return seen
    added, happened = on_other_lines(seen.trace, cause.trace), as_step(seen, f"in the run, {seen.message}")
    severity = "error" if seen.severity == "error" else cause.severity
    return replace(cause, severity=severity, trace=(*cause.trace, *added, happened))
