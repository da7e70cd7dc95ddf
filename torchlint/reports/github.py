"""GitHub Actions' workflow commands: one annotation, on one line, for each finding."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.findings import Finding
from torchlint.reports.text import Texts, checkout, headline, position, printable, relative

_COMMANDS = {"error": "error", "warning": "warning", "advice": "notice"}
_IN_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_DATA | str.maketrans({":": "%3A", ",": "%2C"})


def render(findings: Sequence[Finding], texts: Texts) -> str:
    return "".join(_annotation(finding, texts) + "\n" for finding in findings)


def _annotation(finding: Finding, texts: Texts) -> str:
    start, end = texts.in_file(finding)
    path = printable(relative(finding.filename, checkout("GITHUB_WORKSPACE")).as_posix())
    properties: dict[str, object] = {"title": f"torchlint ({finding.code} {finding.name})", "file": path}
    properties |= {"line": start.row, "endLine": end.row}
    if start.row == end.row:  # GitHub takes columns only within one line
        properties |= {"col": start.column, "endColumn": end.column}
    # The log shows the message without the properties, so it repeats the place.
    place = path if finding.cell else f"{path}:{start.row}:{start.column}"
    lines = [f"{place}: {finding.code} {headline(finding)}"]
    lines += [f"  {position(s.filename, s.cell, s.location)}: {printable(s.message)}" for s in finding.trace]
    lines += [f"help: {printable(finding.help)}"] * bool(finding.help)
    listed = ",".join(f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items())
    return f"::{_COMMANDS[finding.severity]} {listed}::" + "\n".join(lines).translate(_IN_DATA)
