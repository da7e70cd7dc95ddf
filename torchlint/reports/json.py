"""An array in the shape of Ruff's JSON output, with the trace added."""

from collections.abc import Sequence
from dataclasses import asdict

from torchlint.findings import Finding
from torchlint.reports.text import Texts, json_text


def render(findings: Sequence[Finding], texts: Texts) -> str:
    return json_text([asdict(finding) for finding in findings])
