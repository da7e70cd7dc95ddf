"""The result of `verify`, as a table of fix by device, or as JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from click import style

from torchlint.reports.text import json_text, plural, position, printable
from torchlint.runtime.attribution import BAD, GOOD, describe
from torchlint.runtime.guest.protocol import SIMULATED, Report
from torchlint.runtime.verification import Verification


def table(result: Verification) -> str:
    fixes, devices = result.candidates.fixes, result.devices
    names = [f"{position(each.filename, each.cell, each.location)} {each.code}" for each in fixes]
    rows = [["fix", *(each.device for each in devices)]]
    rows += [[name, *(each.outcomes[i].verdict for each in devices)] for i, name in enumerate(names)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(_cell, row, widths)).rstrip() for row in rows] + [""] if fixes else []
    for i, (name, finding) in enumerate(zip(names, fixes, strict=True)):
        lines.append(f"{name}: {printable(finding.fix.message if finding.fix else '')}")
        details = [(each.device, each.outcomes[i]) for each in devices]
        lines += [f"  {device}: {o.verdict}; {printable(o.detail)}" for device, o in details if o.detail]
    for each in devices:
        if not fixes or each.after.ending == "stopped":
            lines.append(f"{each.device}: {printable(describe(each.after))}")
    for finding in result.candidates.unfixed:
        where = position(finding.filename, finding.cell, finding.location)
        lines.append(f"{where} {finding.code}: no fix to try; {printable(finding.message)}")
    if any(each.device == SIMULATED for each in devices):
        lines.append(f"{SIMULATED} applies CUDA's device rules on the CPU; it is not a real GPU.")
    return "\n".join([*lines, _closing(result)]) + "\n"


def _cell(text: str, width: int) -> str:
    colour = "green" if text in GOOD else "red" if text in BAD else None
    return (style(text, fg=colour) if colour else text) + " " * (width - len(text))


def _closing(result: Verification) -> str:
    runs, count = plural(result.runs, "run"), len(result.candidates.fixes)
    if not count:
        return f"Made {runs}: there is no fix to try."
    if result.written:
        return f"Made {runs}: wrote {len(result.written)} of {plural(count, 'fix', 'es')}."
    offer = "; --fix writes those" if result.accepted else ""
    return f"Made {runs}: {len(result.accepted)} of {plural(count, 'fix', 'es')} shown right{offer}."


def as_json(result: Verification) -> str:
    def ending(report: Report) -> dict[str, Any]:
        return {
            "ending": report.ending,
            "error": report.error or None,
            "place": report.place or report.halted_at or None,
            "cut_loops": report.cut_loops,
            "forced_branches": report.forced_branches,
            "untaken_branches": report.untaken_branches,
        }

    document = {
        "runs": result.runs,
        "devices": [
            {"name": d.device, "simulated": d.device == SIMULATED, "before": ending(d.before), "after": ending(d.after)}
            for d in result.devices
        ],
        "fixes": [
            {
                "finding": asdict(finding),
                "results": {each.device: asdict(each.outcomes[i]) for each in result.devices},
                "accepted": i in result.accepted,
                "written": i in result.written,
            }
            for i, finding in enumerate(result.candidates.fixes)
        ],
        "unfixed": [asdict(finding) for finding in result.candidates.unfixed],
    }
    return json_text(document)
