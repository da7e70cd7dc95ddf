"""Source excerpts with the trace. Colour codes are always added; click removes them where there is no terminal."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from click import style

from torchlint.findings import Finding, Step
from torchlint.reports.text import Texts, plural, position, printable

SHOWN_IN_FULL = 3

_COLOURS = {"error": "red", "warning": "yellow", "advice": "cyan"}
_MAX_LINE = 160
_KEPT_BEFORE_THE_MARK = 40


def render(findings: Sequence[Finding], texts: Texts) -> str:
    """A rule's first few findings are shown in full, and its repeats get a line each."""
    seen: Counter[tuple[str, str]] = Counter()
    lines: list[str] = []
    folded: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        kind = finding.code, finding.severity
        seen[kind] += 1
        if seen[kind] > SHOWN_IN_FULL:
            folded.setdefault(kind, []).append(finding)
        else:
            lines += [*_finding(finding, texts), ""]
    for repeats in folded.values():
        lines.append(f"{_title(repeats[0])}: {plural(len(repeats), 'more finding')}")
        messages = {each.message for each in findings if each.code == repeats[0].code}
        for each in repeats:
            message = f": {printable(each.message)}" if len(messages) > 1 else ""
            lines.append(f"  {position(each.filename, each.cell, each.location)}{message}")
        lines.append("")
    return "".join(line + "\n" for line in lines)


def _title(finding: Finding) -> str:
    return style(f"{finding.severity}[{finding.code} {finding.name}]", fg=_COLOURS[finding.severity], bold=True)


def _gutter(text: str) -> str:
    return style(text, fg="blue", bold=True)


def _finding(finding: Finding, texts: Texts) -> Iterator[str]:
    yield f"{_title(finding)}: {style(printable(finding.message), bold=True)}"
    here = Step(finding.filename, finding.cell, finding.location, finding.end_location, finding.label)
    steps = [here, *finding.trace]
    width = max(2, *(len(str(step.location.row)) for step in steps))
    for place in dict.fromkeys((step.filename, step.cell) for step in steps):
        own = [step for step in steps if (step.filename, step.cell) == place]
        yield f"{' ' * width}{_gutter('-->' if own[0] is here else ':::')} {position(*place, own[0].location)}"
        last_row = None
        for row, on_row in groupby(sorted(own, key=lambda step: step.location), key=lambda step: step.location.row):
            line = texts.line(*place, row)
            if line is None:
                continue
            if last_row is not None and row > last_row + 1:
                yield _gutter(f"{' ' * width} ...")
            last_row = row
            marks = [
                (step, "^", _COLOURS[finding.severity]) if step is here else (step, "-", "blue") for step in on_row
            ]
            yield from _excerpt(line, row, width, marks)
    if finding.help:
        yield f"{style('help', fg='cyan', bold=True)}: {printable(finding.help)}"
    if finding.fix:
        kind = "fix" if finding.fix.applicability == "safe" else "unsafe fix"
        message = finding.fix.message[:1].lower() + finding.fix.message[1:]
        yield f"{style(kind, fg='green', bold=True)}: {printable(message)}"


def _excerpt(line: str, row: int, width: int, marks: Sequence[tuple[Step, str, str]]) -> Iterator[str]:
    first = max(marks[0][0].location.column - 1 - _KEPT_BEFORE_THE_MARK, 0) if len(line) > _MAX_LINE else 0
    last = first + _MAX_LINE
    lead = "..." if first else ""
    yield f"{_gutter(f'{row:>{width}} |')} {lead}{_shown(line[first:last])}{'...' if len(line) > last else ''}".rstrip()
    for step, mark, colour in marks:
        start = min(step.location.column - 1, last)
        end = min(step.end_location.column - 1 if step.end_location.row == row else len(line), last)
        underline = f"{mark * max(_width(line[start:end]), 1)} {printable(step.message)}".rstrip()
        padding = " " * _width(lead + line[first:start])
        yield f"{_gutter(' ' * width + ' |')} {padding}{style(underline, fg=colour, bold=True)}"


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    ").replace("\f", " "))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in _shown(text)
    )
