"""An array of the Language Server Protocol's PublishDiagnosticsParams, one for each file or notebook cell."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchlint.findings import Finding, Step
from torchlint.reports.text import Texts, json_text, printable
from torchlint.source.document import Edit, Location

_SEVERITIES = {"error": 1, "warning": 2, "advice": 3}
_CODE_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}

Json = dict[str, Any]


def render(findings: Sequence[Finding], texts: Texts) -> str:
    translator = Translator(texts)
    documents: dict[str, list[Json]] = {}
    for finding in findings:
        documents.setdefault(translator.uri(finding.filename, finding.cell), []).append(translator.diagnostic(finding))
    return json_text([{"uri": uri, "diagnostics": each} for uri, each in documents.items()])


def code_units(text: str, encoding: str) -> int:
    codec, size = _CODE_UNITS[encoding]
    return len(text.encode(codec, "surrogatepass")) // size


class Translator:
    """Puts findings in the protocol's terms. The server overrides what an editor knows better than the disk."""

    def __init__(self, texts: Texts, encoding: str = "utf-16") -> None:
        self.texts = texts
        self.encoding = encoding

    def uri(self, path: Path, cell: int | None) -> str:
        return path.as_uri() + (f"#cell={cell}" if cell else "")

    def newline(self, path: Path, cell: int | None) -> str:
        return self.texts.newline(path)

    def text_before(self, path: Path, cell: int | None, location: Location) -> str:
        line = self.texts.line(path, cell, location.row)
        return " " * (location.column - 1) if line is None else line[: location.column - 1]

    def diagnostic(self, finding: Finding) -> Json:
        fix = finding.fix and {
            "title": printable(finding.fix.message),
            "applicability": finding.fix.applicability,
            "edits": self.edits(finding),
        }
        related = [
            {
                "location": {"uri": self.uri(step.filename, step.cell), "range": self._range(step, step)},
                "message": printable(step.message),
            }
            for step in finding.trace
        ]
        return {
            "range": self._range(finding, finding),
            "severity": _SEVERITIES[finding.severity],
            "code": finding.code,
            "source": "torchlint",
            "message": printable(finding.message) + (f"\nhelp: {printable(finding.help)}" if finding.help else ""),
            "relatedInformation": related,
            "data": {"name": finding.name, "cell": finding.cell, "fix": fix},
        }

    def edits(self, finding: Finding) -> list[Json]:
        newline = self.newline(finding.filename, finding.cell)
        return [
            {"range": self._range(finding, edit), "newText": edit.content.replace("\n", newline)}
            for edit in (finding.fix.edits if finding.fix else ())
        ]

    def _range(self, document: Finding | Step, span: Finding | Step | Edit) -> Json:
        def position(location: Location) -> Json:
            before = self.text_before(document.filename, document.cell, location)
            return {"line": location.row - 1, "character": code_units(before, self.encoding)}

        return {"start": position(span.location), "end": position(span.end_location)}
