"""SARIF 2.1.0, with the trace as a code flow. Messages are plain text, never Markdown."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchlint.findings import Finding, Fix, Step
from torchlint.reports.identity import fingerprints
from torchlint.reports.line_hashes import LineHashes
from torchlint.reports.text import Texts, checkout, headline, json_text, relative, unlinked
from torchlint.rules.registry import loaded_rules, page
from torchlint.source.document import Location
from torchlint.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"error": "error", "warning": "warning", "advice": "note"}
_BASE = "SRCROOT"
_LONGEST_NAME, _LONGEST_DESCRIPTION = 255, 1024  # GitHub's limits
_MARKDOWN_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")
_OF_NO_RULE = "An error that a program ended with, and that none of torchlint's rules describes"

Json = dict[str, Any]


def render(findings: Sequence[Finding], texts: Texts) -> str:
    root = checkout("GITHUB_WORKSPACE")
    names = dict(sorted((finding.code, finding.name) for finding in findings))
    prints = fingerprints(findings, texts, [relative(finding.filename, root) for finding in findings])
    hashes = cache(lambda path: None if (data := texts.data(path)) is None else LineHashes(data))
    run = {
        "tool": {"driver": {"name": "torchlint", "version": __version__, "rules": [_rule(*e) for e in names.items()]}},
        "originalUriBaseIds": {_BASE: {"uri": root.as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [
            _result(finding, texts, root)
            | {"ruleIndex": list(names).index(finding.code)}
            | {
                "partialFingerprints": {"torchlint/v1": fingerprint}
                | _line_hash(finding, texts, hashes(finding.filename))
            }
            for finding, fingerprint in zip(findings, prints, strict=True)
        ],
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(code: str, name: str) -> Json:
    # `diagnose` and `run` have a code of their own.
    rule = next((each for each in loaded_rules() if each.code == code), None)
    summary, manual = (rule.summary, page(rule)) if rule else (_OF_NO_RULE, _OF_NO_RULE)
    return {
        "id": code,
        "name": name[:_LONGEST_NAME],
        "shortDescription": _description(summary),
        "fullDescription": _description(_first_paragraph(manual) or summary),
        "help": dict.fromkeys(("text", "markdown"), _literal(manual or summary)),
    }


def _first_paragraph(manual: str) -> str:
    paragraphs = [each.strip() for each in re.sub(r"^#+ .*", "", manual, flags=re.MULTILINE).split("\n\n")]
    first = next(filter(None, paragraphs), "")
    return "" if first.startswith("```") else _MARKDOWN_LINK.sub(r"\1", first)


def _description(text: str) -> Json:
    return {
        "text": textwrap.shorten(_message(" ".join(text.split()))["text"], _LONGEST_DESCRIPTION, placeholder=" ...")
    }


def _line_hash(finding: Finding, texts: Texts, hashes: LineHashes | None) -> Json:
    value = hashes and hashes.of(texts.in_file(finding)[0].row)
    return {"primaryLocationLineHash": value} if value else {}


def _result(finding: Finding, texts: Texts, root: Path) -> Json:
    here = Step(finding.filename, finding.cell, finding.location, finding.end_location, finding.label)
    result: Json = {
        "ruleId": finding.code,
        "level": _LEVELS[finding.severity],
        "message": _message(headline(finding) + f". Help: {finding.help}" * bool(finding.help)),
        "locations": [_location(here, texts, root)],
    }
    if finding.trace:
        steps = [{"location": _location(step, texts, root)} for step in (*finding.trace, here)]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if finding.fix and finding.cell is None:  # in a notebook it would have to be written as JSON
        result["fixes"] = [_fix(finding.fix, _artifact(finding.filename, root), texts.newline(finding.filename))]
    return result


def _fix(fix: Fix, artifact: Json, newline: str) -> Json:
    replacements = [
        {
            "deletedRegion": _region(edit.location, edit.end_location),
            "insertedContent": {"text": edit.content.replace("\n", newline)},
        }
        for edit in fix.edits
    ]
    return {
        "description": _message(fix.message + " (unsafe)" * (fix.applicability == "unsafe")),
        "artifactChanges": [{"artifactLocation": artifact, "replacements": replacements}],
        "properties": {"applicability": fix.applicability},
    }


def _location(step: Step, texts: Texts, root: Path) -> Json:
    region = _region(*texts.in_file(step))
    place = [f"cell {step.cell}, line {step.location.row}"] * bool(step.cell)
    text = ": ".join(filter(None, [*place, step.message]))
    location = {"physicalLocation": {"artifactLocation": _artifact(step.filename, root), "region": region}}
    return location | ({"message": _message(text)} if text else {})


def _artifact(path: Path, root: Path) -> Json:
    if (real := Path(os.path.realpath(path))).is_relative_to(root):  # code scanning shows no result behind a link
        path = real
    if not path.is_relative_to(root):
        return {"uri": path.as_uri()}
    return {"uri": quote(os.fsencode(path.relative_to(root).as_posix())), "uriBaseId": _BASE}


def _region(start: Location, end: Location) -> Json:
    return {"startLine": start.row, "startColumn": start.column, "endLine": end.row, "endColumn": end.column}


def _message(text: str) -> Json:
    return {"text": _literal(unlinked(text))}


def _literal(text: str) -> str:
    """Single braces are placeholders."""
    return text.replace("{", "{{").replace("}", "}}")
