"""SARIF 2.1.0, with the trace as a code flow. Messages are plain text, never Markdown."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchlint.findings import Finding, Fix, Step
from torchlint.reports.identity import fingerprints
from torchlint.reports.text import Texts, checkout, headline, json_text, relative, unlinked
from torchlint.rules.registry import loaded_rules, page
from torchlint.source.document import Edit
from torchlint.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"error": "error", "warning": "warning", "advice": "note"}
_BASE = "SRCROOT"

Json = dict[str, Any]


def render(findings: Sequence[Finding], texts: Texts) -> str:
    root = checkout("GITHUB_WORKSPACE")
    names = dict(sorted((finding.code, finding.name) for finding in findings))
    prints = fingerprints(findings, texts, [relative(finding.filename, root) for finding in findings])
    run = {
        "tool": {"driver": {"name": "torchlint", "version": __version__, "rules": [_rule(*e) for e in names.items()]}},
        "originalUriBaseIds": {_BASE: {"uri": root.as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [
            _result(finding, texts, root)
            | {"ruleIndex": list(names).index(finding.code), "partialFingerprints": {"torchlint/v1": fingerprint}}
            for finding, fingerprint in zip(findings, prints, strict=True)
        ],
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(code: str, name: str) -> Json:
    described: Json = {"id": code, "name": name}
    if rule := next((each for each in loaded_rules() if each.code == code), None):  # `diagnose` has a code of its own
        manual = _literal(page(rule))
        described |= {"shortDescription": _message(rule.summary), "help": {"text": manual, "markdown": manual}}
    return described


def _result(finding: Finding, texts: Texts, root: Path) -> Json:
    here = Step(finding.filename, finding.cell, finding.location, finding.end_location, finding.label)
    result: Json = {
        "ruleId": finding.code,
        "level": _LEVELS[finding.severity],
        "message": _message(headline(finding) + f". Help: {finding.help}" * bool(finding.help)),
        "locations": [_location(here, root)],
    }
    if finding.trace:
        steps = [{"location": _location(step, root)} for step in (*finding.trace, here)]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if finding.fix and finding.cell is None:  # a cell's rows aren't rows of the file
        result["fixes"] = [_fix(finding.fix, _artifact(finding.filename, root), texts.newline(finding.filename))]
    return result


def _fix(fix: Fix, artifact: Json, newline: str) -> Json:
    replacements = [
        {"deletedRegion": _region(edit), "insertedContent": {"text": edit.content.replace("\n", newline)}}
        for edit in fix.edits
    ]
    return {
        "description": _message(fix.message + " (unsafe)" * (fix.applicability == "unsafe")),
        "artifactChanges": [{"artifactLocation": artifact, "replacements": replacements}],
        "properties": {"applicability": fix.applicability},
    }


def _location(step: Step, root: Path) -> Json:
    region = {"startLine": 1} if step.cell else _region(step)
    place = [f"cell {step.cell}, line {step.location.row}"] * bool(step.cell)
    text = ": ".join(filter(None, [*place, step.message]))
    location = {"physicalLocation": {"artifactLocation": _artifact(step.filename, root), "region": region}}
    return location | ({"message": _message(text)} if text else {})


def _artifact(path: Path, root: Path) -> Json:
    if not path.is_relative_to(root):
        return {"uri": path.as_uri()}
    return {"uri": quote(os.fsencode(path.relative_to(root).as_posix())), "uriBaseId": _BASE}


def _region(span: Step | Edit) -> Json:
    start, end = span.location, span.end_location
    return {"startLine": start.row, "startColumn": start.column, "endLine": end.row, "endColumn": end.column}


def _message(text: str) -> Json:
    return {"text": _literal(unlinked(text))}


def _literal(text: str) -> str:
    """Single braces are placeholders."""
    return text.replace("{", "{{").replace("}", "}}")
