"""Runs the rules over a file's events, and decides which reports are that file's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchlint.config.pins import versions_for
from torchlint.config.settings import Settings
from torchlint.detectors.registration import analyze
from torchlint.fixes.safety.program import Program
from torchlint.flow.events import Scene, Site
from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.specs import installed_packages
from torchlint.project.index import Project
from torchlint.rules.registry import rules_for
from torchlint.rules.rule import Context, Report, Rule
from torchlint.source.parsing import Source
from torchlint.source.workspace import Workspace

_Fault = tuple[str, Path, int, int]


@dataclass(frozen=True)
class Verdict:
    rule: Rule
    report: Report
    scene: Scene
    site: Site  # in the checked file: the faulty operation, or the call that leads to it

    @property
    def fault(self) -> _Fault:
        source, node = self.scene.site
        return self.rule.code, source.path, node.start, node.end


def resolver_for(source: Source, workspace: Workspace, settings: Settings) -> Resolver:
    return Resolver(workspace, source, settings.source_roots, installed_packages())


def judge(source: Source, workspace: Workspace, settings: Settings) -> list[Verdict]:
    """One verdict for each rule and place, for every rule, selected or not."""
    faults: dict[Source, set[_Fault]] = {}

    def is_faulty_anyway(verdict: Verdict) -> bool:
        """Whether an imported file has this fault without any help from the checked one."""
        for other in dict.fromkeys(site.source for site in (verdict.scene.site, *verdict.scene.callers)):
            if other is not source:
                if other not in faults:
                    faults[other] = {each.fault for each in _verdicts(other, workspace, settings)}
                if verdict.fault in faults[other]:
                    return True
        return False

    best: dict[tuple[str, Site], Verdict] = {}
    for verdict in _verdicts(source, workspace, settings):
        key = verdict.rule.code, verdict.site
        is_better = key not in best or _rank(verdict) > _rank(best[key])
        if is_better and (verdict.site is verdict.scene.site or not is_faulty_anyway(verdict)):
            best[key] = verdict
    return _one_for_each_cause(list(best.values()))


def _rank(verdict: Verdict) -> tuple[bool, int]:
    return verdict.report.severity == "error", -len(verdict.scene.callers)


def _verdicts(source: Source, workspace: Workspace, settings: Settings) -> Iterator[Verdict]:
    analysis = analyze(source, resolver_for(source, workspace, settings))
    versions = versions_for(workspace, source.path, dict(settings.versions), source.document)
    program = Program(analysis, Project(workspace, source, settings.source_roots))
    context = Context(analysis, versions, program)
    for event in analysis.events:
        for rule in rules_for(type(event).__name__):
            scene = event.scene
            site = next((each for each in (scene.site, *reversed(scene.callers)) if each.source is source), None)
            if site and rule.check and (site is scene.site or not rule.is_local):
                # An imported file's branch that isn't understood is most likely for other callers.
                reports = (each for each in rule.check(event, context) if _follows_from(site, scene))
                yield from (Verdict(rule, report, scene, site) for report in reports)


def _follows_from(call: Site, scene: Scene) -> bool:
    """Whether one of the scene's callers leads to it with no opaque condition on the way."""
    return all(scene.is_reached_whenever(path) for site, path in scene.paths_of_calls if site == call)


def _one_for_each_cause(verdicts: Sequence[Verdict]) -> list[Verdict]:
    def statement(verdict: Verdict) -> object:
        return verdict.site.source.statement(verdict.site.node)

    superseded = {(name, statement(each)) for each in verdicts for name in each.rule.supersedes}
    firsts: dict[object, Verdict] = {}
    for verdict in verdicts:
        firsts.setdefault((verdict.rule.code, verdict.report.cause or id(verdict)), verdict)
    kept: dict[object, Verdict] = {}
    for verdict in sorted(firsts.values(), key=lambda each: each.site.node.end):
        if (verdict.rule.name, statement(verdict)) not in superseded:
            cause = verdict.report.trace[0].site if verdict.report.trace else verdict.site
            kept.setdefault((verdict.rule.code, statement(verdict), cause), verdict)
    return list(kept.values())
