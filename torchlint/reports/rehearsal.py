"""What `run` says before the program starts, and after it has ended."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from torchlint.rehearsal.reviewing import Review
from torchlint.reports.text import plural, position
from torchlint.runtime.attribution import left_out, may_fail_from_the_cut
from torchlint.runtime.containment.caches import cache_folders
from torchlint.runtime.containment.protocol import Change, Effects
from torchlint.runtime.guest.protocol import SIMULATED, Plan, Report

_MOST_SHOWN = 12


def announcement(plan: Plan) -> str:
    ranks = f"{plan.ranks} ranks " * (plan.ranks > 1)
    return f"running {ranks}on {plan.device}" + " (CUDA's device rules, computed on the CPU)" * (
        plan.device == SIMULATED
    )


def remarks(report: Report, effects: Effects, review: Review) -> list[str]:
    if not effects.is_complete:
        return ["the trial's supervisor was ended, and the program with it; nothing was written"]
    return [*_check_findings(review), *_ending(report, effects), *_set_aside(report, effects)]


def _check_findings(review: Review) -> list[str]:
    lines = [
        f"  {mark} {position(each.filename, each.cell, each.location)}: {each.code} {each.name}"
        for mark, findings in (("confirmed", review.confirmed), ("not seen ", review.not_seen))
        for each in findings
    ]
    return (
        ["the findings of `check` on the lines that ran (a run doesn't look for every fault):", *lines] if lines else []
    )


def _ending(report: Report, effects: Effects) -> list[str]:
    if report.ending == "stopped":
        after = f"after {plural(report.steps, 'step')}" if report.steps else "early"
        if report.halted_at:
            return [f"stopped {after}, at {report.halted_at}; the code after it never ran"]
        cut = f"stopped {after} in the loop at {', '.join(report.cut_loops)}, and ran the code after it"
        return [cut, *filter(None, [left_out(report)])]
    if report.ending == "unsupported":
        return ["can't simulate this: it needs a real GPU, and is not a bug in the program"]
    lines = ["the ranks could not go on, so the run was ended"] * (report.hang is not None)
    if tests := sum(each.is_beyond_the_simulation for each in report.crashes):
        lines.append(f"can't simulate {plural(tests, 'failed test')}, for lack of a real GPU and not for a bug")
    if may_fail_from_the_cut(report):
        lines.append(f"the loop at {report.cut_loops[0]} was cut short, which may be the cause")
    if report.ending == "failed" and report.device == SIMULATED and not effects.refusals:
        lines.append(f"this ran on {SIMULATED}, not on a real GPU")
    return lines


def _set_aside(report: Report, effects: Effects) -> list[str]:
    changes = _worth_telling(effects.changes)
    lines = [f"refused {each}" for each in effects.refusals]
    lines += [f"skipped a push to {each} on the Hugging Face Hub" for each in report.skipped_uploads]
    lines += [f"{change.verb} {_shown(change.path)}" for change in changes]
    if not lines:
        return []
    hidden = [f"and {len(lines) - _MOST_SHOWN} more"] * (len(lines) > _MOST_SHOWN)
    heading = "this was a trial, so its writes were set aside; --write makes them real:"
    return [heading, *(f"  {line}" for line in lines[:_MOST_SHOWN] + hidden)]


def _worth_telling(changes: Sequence[Change]) -> list[Change]:
    """A new folder stands for what is in it. Libraries' own housekeeping is left out, and the project comes first."""
    here = Path.cwd()
    caches = [Path.home().resolve() / ".cache", Path("/var/cache"), Path("/dev/shm"), *cache_folders()]
    created = {change.path for change in changes if change.verb == "created"}

    def is_housekeeping(change: Change) -> bool:
        path = Path(change.path)
        if any(path.is_relative_to(cache) and not here.is_relative_to(cache) for cache in caches):
            return change.verb != "deleted"
        is_new_folder = change.is_folder and change.verb == "created"
        return "__pycache__" in path.parts or (is_new_folder and not path.is_relative_to(here))

    content = [change for change in changes if not change.is_folder and not is_housekeeping(change)]
    filled = {str(folder) for change in content for folder in Path(change.path).parents}
    told = [
        change
        for change in changes
        if str(Path(change.path).parent) not in created and (change.path in filled or not is_housekeeping(change))
    ]
    return sorted(told, key=lambda change: not Path(change.path).is_relative_to(here))


def _shown(path: str) -> str:
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
