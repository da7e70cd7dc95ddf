"""An array in the shape of Ruff's JSON output, with the trace added."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from torchlint.findings import Finding
from torchlint.reports.text import Texts


def render(findings: Sequence[Finding], texts: Texts) -> str:
    return json.dumps([asdict(finding) for finding in findings], indent=2, default=str) + "\n"
