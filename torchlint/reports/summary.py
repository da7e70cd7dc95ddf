"""Counts: the closing lines of a run, and `--statistics`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from torchlint.engine.tasks import FileResult
from torchlint.findings import Finding
from torchlint.reports.text import plural


def summary(results: Sequence[FileResult], action: str = "fixed") -> str:
    findings = [finding for result in results for finding in result.findings]
    fixed = sum(len(result.fixed) for result in results)
    outcome = counts(findings)
    lines = [f"Checked {plural(len(results), 'file')}: {f'{action} {fixed}, {outcome} left' if fixed else outcome}."]
    fixes = Counter(finding.fix.applicability for finding in findings if finding.fix)
    offers = [f"{fixes['safe']} with --fix"] * bool(fixes["safe"])
    offers += [f"{fixes['unsafe']} with --fix --unsafe-fixes"] * bool(fixes["unsafe"])
    if offers:
        lines.append(f"Fixable: {', '.join(offers)}.")
    return "\n".join(lines)


def counts(findings: Sequence[Finding]) -> str:
    severities = Counter(finding.severity for finding in findings)
    parts = [plural(severities[severity], severity) for severity in ("error", "warning") if severities[severity]]
    parts += [f"{plural(severities['advice'], 'piece')} of advice"] * bool(severities["advice"])
    return ", ".join(parts) or "no findings"


def statistics(findings: Sequence[Finding], as_json: bool) -> str:
    fixable = Counter(finding.code for finding in findings if finding.fix)
    by_rule = Counter((finding.code, finding.name) for finding in findings)
    rows = [
        {"code": code, "name": name, "count": count, "fixable": fixable[code]}
        for (code, name), count in sorted(by_rule.items(), key=lambda item: (-item[1], item[0]))
    ]
    if as_json:
        return json.dumps(rows, indent=2) + "\n"
    return "".join(f"{row['count']:>5}  {row['code']}  {row['name']}\n" for row in rows)
