"""One line for each finding."""

from collections.abc import Sequence

from torchlint.findings import Finding
from torchlint.reports.text import Texts, position, printable


def render(findings: Sequence[Finding], texts: Texts) -> str:
    return "".join(
        f"{position(each.filename, each.cell, each.location)}: {each.code} {printable(each.message)}\n"
        for each in findings
    )
