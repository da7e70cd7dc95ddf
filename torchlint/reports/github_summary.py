"""A job summary for GitHub Actions: a table of all findings, where a step shows only ten annotations of each kind.

The table is one block of HTML with no empty line, in which nothing is read as Markdown.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from html import escape
from itertools import accumulate
from typing import get_args
from urllib.parse import quote

from torchlint.findings import Finding, Severity, Step
from torchlint.reports.summary import counts
from torchlint.reports.text import Texts, checkout, plural, printable, relative

# GitHub drops a step's whole summary at over 1 MiB. The rest is for the lines around the rows.
_ROOM_FOR_ROWS = 2**20 - 1000
_HEAD = "<tr><th>Severity</th><th>Rule</th><th>Place</th><th>Finding</th></tr>"
# Outside code, GitHub makes mentions, references, formulas and emoji of these even in HTML, unless a tag splits them.
_ACTIVE = re.compile(r"[@$]|(?<!&)#|:(?=\S)")


def render(findings: Sequence[Finding], texts: Texts) -> str:
    title = f"### torchlint: {counts(findings)}\n"
    if not findings:
        return title
    ordered = sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
    rows, remark = [_row(each, in_full=True) for each in ordered], ""
    if _how_many_fit(rows) < len(rows):
        rows = [_row(each, in_full=False) for each in ordered]
        rows = rows[: _how_many_fit(rows)]
        left_out = f", and {plural(len(ordered) - len(rows), 'finding')}" * (len(rows) < len(ordered))
        remark = f"\nTo fit GitHub's limit, this leaves out the traces{left_out}. The step's log has everything.\n"
    return f"{title}{remark}\n<table>{_HEAD}\n{''.join(rows)}</table>\n"


def _how_many_fit(rows: Sequence[str]) -> int:
    sizes = (len(row.encode()) + 1 for row in rows)  # on Windows a line ends in two bytes
    return bisect_right(list(accumulate(sizes)), _ROOM_FOR_ROWS)


def _row(finding: Finding, in_full: bool) -> str:
    text = _prose(finding.message)
    if in_full and (finding.trace or finding.help):
        steps = "".join(f"<li>{_place(step, is_linked=True)} {_prose(step.message)}</li>" for step in finding.trace)
        details = f"<ol>{steps}</ol>" * bool(steps) + f"<p>Help: {_prose(finding.help)}</p>" * bool(finding.help)
        text = f"<details><summary>{text}</summary>{details}</details>"
    cells = (finding.severity, _prose(f"{finding.code} {finding.name}"), _place(finding, is_linked=in_full), text)
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>\n"


def _place(where: Finding | Step, is_linked: bool) -> str:
    path = relative(where.filename, checkout("GITHUB_WORKSPACE"))
    cell = f":cell {where.cell}" * bool(where.cell)
    shown = f"<code>{escape(printable(path.as_posix()))}{cell}:{where.location.row}</code>"
    server, repository, commit = (os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "SHA"))
    if not (is_linked and server and repository and commit) or path.is_absolute():
        return shown
    anchor = f"#L{where.location.row}" * (where.cell is None)  # a notebook is shown rendered, with no lines
    address = f"{server}/{repository}/blob/{commit}/{quote(os.fsencode(path.as_posix()))}{anchor}"
    return f'<a href="{escape(address)}">{shown}</a>'


def _prose(text: str) -> str:
    """What a message has between backticks is code. Where those don't pair up, all of it is."""
    parts = escape(printable(text)).split("`")
    if len(parts) % 2 == 0:
        parts = ["", "`".join(parts)]
    return "".join(
        f"<code>{part}</code>" if i % 2 else _ACTIVE.sub(r"<span>\g<0></span>", part) for i, part in enumerate(parts)
    )
