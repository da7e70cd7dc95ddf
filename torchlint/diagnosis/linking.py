"""Decides which of the rules' findings the traceback bears out."""

from __future__ import annotations

from collections.abc import Iterable

from torchlint.diagnosis.case import Case, is_in, own_nodes
from torchlint.diagnosis.known_errors.entry import KnownError
from torchlint.engine.verdicts import Verdict
from torchlint.source import tree


def explaining(case: Case, known: KnownError) -> tuple[list[Verdict], list[Verdict]]:
    """The findings that are shown to be the cause, and those that only may be."""
    here, earlier = known.here.split(), known.earlier.split()
    if not case.frames:
        return [], _distinct(case.verdicts([*here, *earlier], everywhere=True))
    near = case.verdicts([*here, *earlier], everywhere=False)
    if shown := [
        each for each in near if _raises_it(each, case, known) or (each.rule.name in earlier and _feeds(each, case))
    ]:
        return _distinct(shown), []
    on_the_way = [each for each in near if any(is_in(each.scene.site, frame) for frame in case.statements)]
    elsewhere = case.verdicts(earlier, everywhere=True)
    if shown := [each for each in elsewhere if _raises_it(each, case, known)]:
        return _distinct(shown), []
    return [], _distinct([*on_the_way, *elsewhere])


def _raises_it(verdict: Verdict, case: Case, known: KnownError) -> bool:
    """Whether the finding, or its chain of facts, ends at the statement that failed."""
    notes = verdict.report.trace if verdict.rule.name in known.earlier.split() else verdict.report.trace[-1:]
    sites = [verdict.site, verdict.scene.site, *(note.site for note in notes)]
    if any(is_in(site, case.innermost) for site in sites):
        return True
    # A finding at the call of a model stands for what happens in its `forward`.
    callees = [(frame.frame.function or "").rpartition(".")[2] for frame in case.frames[1:]]
    calls = [statement for statement, callee in zip(case.statements, callees, strict=False) if callee == "forward"]
    return any(is_in(verdict.scene.site, call) for call in calls)


def _feeds(verdict: Verdict, case: Case) -> bool:
    """Whether the statement that failed uses what the finding's statement made or changed, earlier in its function."""
    failed, (source, node) = case.innermost, verdict.site
    if failed is None or source.path != failed.source.path or node.start > failed.node.start:
        return False
    if source.scope(node).start != failed.source.scope(failed.node).start:
        return False
    statement = source.statement(node)
    names = {source.text(each) for each in statement.targets} if isinstance(statement, tree.Assign) else set()
    if not names and (receiver := verdict.site.receiver):
        names = {receiver.text}
    rebound = {
        source.text(target)
        for each in source.scope(node).walk()
        if isinstance(each, tree.Assign) and statement.end <= each.start < failed.node.start
        for target in each.targets
    }
    return any(failed.source.text(each) in names - rebound for each in own_nodes(failed))


def _distinct(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """A fault is found from its own file and from its callers'. Only the first of those has a fix."""
    best: dict[object, Verdict] = {}
    for verdict in verdicts:
        if verdict.fault not in best or verdict.site is verdict.scene.site:
            best[verdict.fault] = verdict
    return list(best.values())
