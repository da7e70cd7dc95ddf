"""GitLab's Code Quality report."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.findings import Finding
from torchlint.reports.identity import fingerprints
from torchlint.reports.text import Texts, checkout, headline, json_text, relative

_SEVERITIES = {"error": "major", "warning": "minor", "advice": "info"}


def render(findings: Sequence[Finding], texts: Texts) -> str:
    paths = [relative(finding.filename, checkout("CI_PROJECT_DIR")) for finding in findings]
    return json_text(
        [
            {
                "description": f"{finding.code}: {headline(finding)}",
                "check_name": finding.name,
                "fingerprint": fingerprint,
                "severity": _SEVERITIES[finding.severity],
                "location": {"path": path.as_posix(), "lines": _lines(finding, texts)},
            }
            for finding, path, fingerprint in zip(findings, paths, fingerprints(findings, texts, paths), strict=True)
        ]
    )


def _lines(finding: Finding, texts: Texts) -> dict[str, int]:
    start, end = texts.in_file(finding)
    return {"begin": start.row, "end": end.row}
