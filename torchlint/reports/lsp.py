"""An array of the Language Server Protocol's PublishDiagnosticsParams, one for each file or notebook cell."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchlint.findings import Finding, Step
from torchlint.reports.text import Texts
from torchlint.source.document import Edit, Location

_SEVERITIES = {"error": 1, "warning": 2, "advice": 3}


def render(findings: Sequence[Finding], texts: Texts) -> str:
    documents: dict[str, list[dict[str, Any]]] = {}
    for finding in findings:
        documents.setdefault(_uri(finding.filename, finding.cell), []).append(diagnostic(finding, texts))
    return json.dumps([{"uri": uri, "diagnostics": each} for uri, each in documents.items()], indent=2) + "\n"


def diagnostic(finding: Finding, texts: Texts) -> dict[str, Any]:
    fix = finding.fix and {
        "title": finding.fix.message,
        "applicability": finding.fix.applicability,
        "edits": [{"range": _range(texts, finding, edit), "newText": edit.content} for edit in finding.fix.edits],
    }
    related = [
        {
            "location": {"uri": _uri(step.filename, step.cell), "range": _range(texts, step, step)},
            "message": step.message,
        }
        for step in finding.trace
    ]
    return {
        "range": _range(texts, finding, finding),
        "severity": _SEVERITIES[finding.severity],
        "code": finding.code,
        "source": "torchlint",
        "message": finding.message + (f"\nhelp: {finding.help}" if finding.help else ""),
        "relatedInformation": related,
        "data": {"name": finding.name, "cell": finding.cell, "fix": fix},
    }


def _uri(path: Path, cell: int | None) -> str:
    return path.as_uri() + (f"#cell={cell}" if cell else "")


def _range(texts: Texts, document: Finding | Step, span: Finding | Step | Edit) -> dict[str, Any]:
    def position(location: Location) -> dict[str, int]:
        line = texts.line(document.filename, document.cell, location.row)
        before = " " * (location.column - 1) if line is None else line[: location.column - 1]
        return {"line": location.row - 1, "character": len(before.encode("utf-16-le", "surrogatepass")) // 2}

    return {"start": position(span.location), "end": position(span.end_location)}
