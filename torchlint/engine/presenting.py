"""Turns verdicts and problems into findings: nodes become rows and columns, and patches become edits."""

from __future__ import annotations

from pathlib import Path

from torchlint.engine.verdicts import Verdict
from torchlint.findings import Finding, Fix, Step
from torchlint.fixes.patch import Patch, above_any_comment
from torchlint.fixes.safety.strings import disturbs_an_f_string
from torchlint.flow.events import Note, Site
from torchlint.rules.registry import find_rule
from torchlint.source import tree
from torchlint.source.document import Edit, Problem


def problem_finding(path: Path, problem: Problem) -> Finding:
    rule, at = find_rule(problem.rule), problem.location
    return Finding(rule.code, rule.name, "error", problem.message, path, problem.cell, at, at)


def verdict_finding(verdict: Verdict, with_fix: bool = True) -> Finding:
    rule, report, scene = verdict.rule, verdict.report, verdict.scene
    notes, label = list(report.trace), report.label
    if verdict.site is not scene.site:
        inner = scene.callers[scene.callers.index(verdict.site) + 1 :]
        notes += [*(Note(call, "which makes this call") for call in inner), Note(scene.site, label)]
        label = f"this call leads to it, in {scene.site.source.path.name}"
    elif scene.callers and not rule.is_local:
        outside = [each for each in scene.callers if each.source is not scene.site.source]
        notes += [Note(call, "reached through this call") for call in (*outside, scene.callers[-1])]
    here = step_at(verdict.site, label)
    trace = tuple(step_at(*note) for note in dict.fromkeys(notes))
    fix = fix_of(report.fix(), verdict.site) if with_fix and report.fix and verdict.site is scene.site else None
    position = here.filename, here.cell, here.location, here.end_location
    return Finding(rule.code, rule.name, report.severity, report.message, *position, label, report.help, trace, fix)


def span(site: Site) -> tuple[int, int]:
    """The last link of a chain of calls stands for the chain, and a definition's first line for the definition."""
    match site.node:
        case tree.Call(tree.Attribute(tree.Call(), _, _, dot)):
            return dot + 1, site.node.end
        case tree.FunctionDef() | tree.ClassDef():
            return site.node.start, min(site.node.end, site.source.document.line_end(site.node.start))
    return site.node.start, site.node.end


def step_at(site: Site, message: str) -> Step:
    document, (start, end) = site.source.document, span(site)
    return Step(document.path, document.cell_at(start).number, document.locate(start), document.locate(end), message)


def fix_of(patch: Patch | None, site: Site) -> Fix | None:
    """None unless the patch stays within the file and the cell of `site`."""
    if patch is None or not patch.splices:
        return None
    document = site.source.document
    cell = document.cell_at(span(site)[0]).number
    for source, start, end, _ in patch.splices:
        if source is not site.source or {document.cell_at(at).number for at in (start, end)} != {cell}:
            return None
    edits: list[Edit] = []
    for splice in sorted(map(above_any_comment, patch.splices), key=lambda splice: splice.start):
        edit = Edit(document.locate(splice.start), document.locate(splice.end), splice.text)
        if edits and edits[-1].end_location == edit.location:
            touching = edits.pop()
            edit = Edit(touching.location, edit.end_location, touching.content + edit.content)
        edits.append(edit)
    return Fix("unsafe" if disturbs_an_f_string(patch, site) else patch.applicability, patch.message, tuple(edits))
