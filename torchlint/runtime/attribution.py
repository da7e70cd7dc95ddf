"""Works out, on one device and in few runs, what each fix did."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

from torchlint.runtime.comparing import Outcome, compare_results
from torchlint.runtime.guest.protocol import Report

Chosen = frozenset[int]

GOOD = ("repairs", "preserves")
BAD = ("breaks", "changes")
_MAX_FIXES_FOR_EVERY_SUBSET = 4
_MOST_BRANCHES_SHOWN = 6


def works(report: Report) -> bool:
    return report.ending in ("finished", "stopped")


def may_fail_from_the_cut(report: Report) -> bool:
    """A cut loop leaves a list short, a checkpoint unwritten or a model untrained, but no tensor on another device."""
    return report.ending == "failed" and bool(report.cut_loops) and not report.is_device_error


def is_inconclusive(report: Report) -> bool:
    return report.ending in ("timeout", "unsupported", "unusable")


def left_out(report: Report) -> str:
    """The code that only a longer run would have got to."""
    if report.halted_at:
        return f"stopped early at {report.halted_at}, and the code after it never ran"
    if report.untaken_branches:
        places = sorted(report.untaken_branches, key=lambda each: (each.rpartition(":")[0], len(each), each))
        more = f" and {len(places) - _MOST_BRANCHES_SHOWN} more" * (len(places) > _MOST_BRANCHES_SHOWN)
        return f"stopped early, and never took the branch at {', '.join(places[:_MOST_BRANCHES_SHOWN])}{more}"
    return ""


def describe(report: Report) -> str:
    if report.ending == "finished":
        return "runs"
    if report.ending == "stopped":
        cut = f"stopped early in the loop at {', '.join(report.cut_loops[:3])}; the code after it ran with no error"
        return left_out(report) or cut
    cause = f"{report.error} (at {report.place})" if report.place else report.error
    if may_fail_from_the_cut(report):
        return f"{cause}, after the loop at {report.cut_loops[0]} was cut short"
    return f"can't simulate: {cause}" if report.ending == "unsupported" else cause


class Experiment:
    def __init__(self, count: int, trial: Callable[[Chosen], Report]) -> None:
        self._everything = frozenset(range(count))
        self._trial = trial
        self._reports: dict[Chosen, Report] = {}
        self._repeats: dict[Chosen, Report] = {}
        self.best: Chosen = frozenset()  # the fixes with which the program did best

    @property
    def runs(self) -> int:
        return len(self._reports) + len(self._repeats)

    def run(self, chosen: Chosen) -> Report:
        if chosen not in self._reports:
            self._reports[chosen] = self._trial(chosen)
        return self._reports[chosen]

    def _rerun(self, chosen: Chosen) -> Report:
        if chosen not in self._repeats:
            self._repeats[chosen] = self._trial(chosen)
        return self._repeats[chosen]

    def outcomes(self) -> dict[int, Outcome]:
        nothing, everything = frozenset[int](), self._everything
        before = self.run(nothing)
        if is_inconclusive(before):
            return dict.fromkeys(everything, Outcome("inconclusive", describe(before)))
        after = self.run(everything)
        if works(before) and works(after) and self.compare(nothing, everything).verdict == "preserves":
            self.best = everything
            return {fix: Outcome("preserves") if self._ran(fix) else self._not_reached() for fix in everything}
        working = next((chosen for chosen in self._attempts(before, after) if works(self.run(chosen))), None)
        if working is None:
            self.best = everything
            is_unsure = is_inconclusive(after) or may_fail_from_the_cut(after)
            return dict.fromkeys(everything, Outcome("inconclusive" if is_unsure else "still fails", describe(after)))
        outcomes = self._take_away(working)
        self.best = working
        for fix in sorted(everything - working):  # one at a time, so that two which clash are told apart
            outcomes[fix] = self.compare(self.best, self.best | {fix}) if self._ran(fix) else self._not_reached()
            if outcomes[fix].verdict == "preserves":
                self.best |= {fix}
        return outcomes

    def compare(self, without: Chosen, with_: Chosen) -> Outcome:
        before, after = self.run(without), self.run(with_)
        if undecided := next(filter(is_inconclusive, (after, before)), None):
            return Outcome("inconclusive", describe(undecided))
        if not works(after):
            return Outcome("breaks" if works(before) else "still fails", describe(after))
        if not works(before):
            return Outcome("repairs", f"without it: {describe(before)}")
        return compare_results(before, after, partial(self._rerun, without), partial(self._rerun, with_))

    def _ran(self, fix: int) -> bool:
        return any(str(fix) in report.reached for report in self._reports.values())

    def _not_reached(self) -> Outcome:
        return Outcome("not reached", next(filter(None, map(left_out, self._reports.values())), ""))

    def _attempts(self, before: Report, after: Report) -> Iterator[Chosen]:
        """Choices of fixes with which the program might work, the likeliest first."""
        everything = self._everything
        yield from (frozenset(), everything)
        if is_inconclusive(after) or (before.error == after.error and set(after.reached) <= set(before.reached)):
            return  # the fixes made no difference to how it fails
        is_small = len(everything) <= _MAX_FIXES_FOR_EVERY_SUBSET
        for size in range(len(everything) - 1, 0, -1) if is_small else (len(everything) - 1, 1):
            yield from map(frozenset, combinations(sorted(everything), size))

    def _take_away(self, working: Chosen) -> dict[int, Outcome]:
        """Judges each fix of a set that works by the run without it."""
        outcomes = {fix: self._without(fix, working) for fix in sorted(working)}
        needed = frozenset(fix for fix, outcome in outcomes.items() if outcome.verdict == "repairs")
        spare = sorted(fix for fix in working - needed if outcomes[fix].verdict != "not reached")
        if len(spare) > 1 and not works(self.run(needed)):  # several fixes each cure the same failure
            for fix in spare:
                alone = self.compare(needed, needed | {fix})
                outcomes[fix] = alone if alone.verdict == "repairs" else outcomes[fix]
        return outcomes

    def _without(self, fix: int, working: Chosen) -> Outcome:
        worked_without_it = any(fix not in chosen and works(report) for chosen, report in self._reports.items())
        if worked_without_it and not self._ran(fix):
            return self._not_reached()
        outcome = self.compare(working - {fix}, working)
        return outcome if self._ran(fix) or outcome.verdict != "preserves" else self._not_reached()
