"""Runs the rules over a file's events, and decides which reports are that file's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torchlint.config.pins import versions_for
from torchlint.config.settings import Settings
from torchlint.detectors.api.banned import BannedApiUsed, attribute_watcher, banned_names
from torchlint.detectors.questions import Question
from torchlint.detectors.registration import analyze
from torchlint.detectors.shapes import SHAPE_EVENTS, shape_events
from torchlint.engine.extensions import use_extensions
from torchlint.engine.suppressions import Suppressions
from torchlint.fixes.patch import Patch
from torchlint.fixes.safety.program import Program
from torchlint.flow.events import Analysis, Event, Scene, Site
from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.specs import installed_packages, unread_packages
from torchlint.project.callers import references
from torchlint.project.index import Project
from torchlint.rules.registry import RuleSet
from torchlint.rules.rule import Context, Report, Rule
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.workspace import Workspace

_MAX_CALLING_FILES = 3
_ANSWERED = ("TL102", "TL106", "TL707")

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
    """For an analysis of `source`. It also puts the settings' libraries and plugins in force."""
    use_extensions(source.path, workspace, settings)
    return _resolver(source, workspace, settings)


def _resolver(source: Source, workspace: Workspace, settings: Settings) -> Resolver:
    return Resolver(workspace, source, settings.source_roots, installed_packages(), unread_packages())


def has_shape_faults(source: Source, workspace: Workspace, settings: Settings) -> bool:
    """If not, `judge` gives the same with `skips_shapes`."""
    use_extensions(source.path, workspace, settings)
    project = Project(workspace, source, settings.source_roots)
    return _needs_shapes(source, settings) and any(shape_events(project, workspace))


def shape_rules(settings: Settings) -> set[str]:
    """The codes of those that the run for shapes may report."""
    return {rule.code for event in SHAPE_EVENTS for rule in settings.known_rules.on(event)}


def _needs_shapes(source: Source, settings: Settings) -> bool:
    """It may take a rule that isn't selected to show that a suppression is of use."""
    return not shape_rules(settings).isdisjoint(settings.rules) or bool(
        _suppressions(source, settings.known_rules).directives
    )


def judge(source: Source, workspace: Workspace, settings: Settings, skips_shapes: bool = False) -> list[Verdict]:
    """One verdict for each rule and place, whether the rule is selected or not."""
    use_extensions(source.path, workspace, settings)
    faults: dict[tuple[Source, bool], set[_Fault]] = {}

    def is_faulty_anyway(verdict: Verdict) -> bool:
        """Whether an imported file has this fault as its own. A comment at the call goes on silencing it."""
        if _is_silenced(verdict, settings.known_rules):
            return False
        is_a_shape = verdict.rule.code in shape_rules(settings)
        for other in dict.fromkeys(site.source for site in (verdict.scene.site, *verdict.scene.callers)):
            if other is not source:
                if (key := (other, is_a_shape)) not in faults:
                    faults[key] = {each.fault for each in _with_its_callers(other, workspace, settings, is_a_shape)}
                if verdict.fault in faults[key]:
                    return True
        return False

    best: dict[tuple[str, Site], Verdict] = {}
    for verdict in _with_its_callers(source, workspace, settings, not skips_shapes and _needs_shapes(source, settings)):
        key = verdict.rule.code, verdict.site
        is_better = key not in best or _rank(verdict) > _rank(best[key])
        if is_better and (verdict.site is verdict.scene.site or not is_faulty_anyway(verdict)):
            best[key] = verdict
    return _one_for_each_cause(list(best.values()))


def _rank(verdict: Verdict) -> tuple[bool, int]:
    return verdict.report.severity == "error", -len(verdict.scene.callers)


def _with_its_callers(source: Source, workspace: Workspace, settings: Settings, with_shapes: bool) -> list[Verdict]:
    """A file's verdicts, and those on its own operations that a caller in another file confirms."""
    project, rules = Project(workspace, source, settings.source_roots), settings.known_rules
    bans = dict(settings.banned_api)
    analysis = analyze(source, _resolver(source, workspace, settings), attribute_watcher(source, bans))
    context = _context(analysis, project, workspace, settings)
    banned = banned_names(source, workspace, bans) if bans else ()
    own = list(_verdicts(analysis.events, context, rules))
    decided = {each.scene.site for each in own if not _is_the_teams(each.rule)}
    own += _verdicts([*(shape_events(project, workspace) if with_shapes else ()), *banned], context, rules)
    waiting = [each.scene for each in analysis.events if each.awaits_a_caller and each.scene.site.source is source]
    waiting = [each for each in waiting if each.site not in decided and each.is_possible()]
    sites = {each.site for each in waiting}
    for caller in _calling_files(project, [each.entry for each in waiting]):
        theirs = analyze(caller, project.resolver(caller))
        events = (each for each in theirs.events if each.scene.site in sites)
        their_project = Project(workspace, caller, settings.source_roots)
        for verdict in _verdicts(events, _context(theirs, their_project, workspace, settings), rules):
            if not _is_silenced(verdict, rules):
                report = replace(verdict.report, fix=partial(_unproven, verdict.report))
                own.append(replace(verdict, report=report, site=verdict.scene.site))
    answered = _verdicts(_answers(analysis, project, own), context, rules)
    return [*own, *(each for each in answered if not _is_silenced_on_the_way(each, rules))]


def _is_the_teams(rule: Rule) -> bool:
    """What a configuration adds takes none of torchlint's own findings away."""
    return rule.plugin is not None or rule.event is BannedApiUsed


def _answers(analysis: Analysis, project: Project, found: Sequence[Verdict]) -> Iterator[Event]:
    """Each question is asked once for a place, and not where a default rule has an explanation already."""
    explained = {each.site.source.statement(each.site.node) for each in found if each.rule.code in _ANSWERED}
    asked = set()
    for question in (each for each in analysis.events if isinstance(each, Question)):
        scene = question.scene
        key = type(question), scene.site, scene.callers, question.subject
        if key not in asked and scene.is_possible() and scene.site.source.statement(scene.site.node) not in explained:
            asked.add(key)
            yield from () if question.is_settled(analysis) else question.answered(project)


def _calling_files(project: Project, entry_points: Sequence[tree.Node]) -> list[Source]:
    functions = (Site(project.checked, each) for each in dict.fromkeys(entry_points) if type(each) is tree.FunctionDef)
    found: dict[Source, None] = {}
    for use in (each for function in functions for each in references(project, function)):
        if use.source is not project.checked:
            found[use.source] = None
            if len(found) == _MAX_CALLING_FILES:
                break
    return list(found)


def _is_silenced(verdict: Verdict, rules: RuleSet) -> bool:
    return _suppressions(verdict.site.source, rules).silences(verdict.rule.code, verdict.site)


def _is_silenced_on_the_way(verdict: Verdict, rules: RuleSet) -> bool:
    """By a comment at a call in another file that the trace passes through."""
    calls = (site for site, _ in verdict.report.trace if site.source is not verdict.site.source)
    return any(_suppressions(each.source, rules).silences(verdict.rule.code, each) for each in calls)


@per_source
def _suppressions(source: Source, rules: RuleSet) -> Suppressions:
    return Suppressions(source, rules)


def _unproven(report: Report) -> Patch | None:
    """The proof of a fix is about the file that was analyzed."""
    patch = report.fix() if report.fix else None
    return patch and replace(patch, applicability="unsafe")


def _context(analysis: Analysis, project: Project, workspace: Workspace, settings: Settings) -> Context:
    source = project.checked
    versions = versions_for(workspace, source.path, dict(settings.versions), source.document)
    return Context(analysis, versions, Program(analysis, project))


def _verdicts(events: Iterable[Event], context: Context, rules: RuleSet) -> Iterator[Verdict]:
    source = context.project.checked
    for event in events:
        for rule in rules.on(type(event)):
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
