"""Whether two runs that both worked computed the same."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchlint.runtime.guest.protocol import Report

_KINDS = ("losses", "parameters", "outputs", "saved tensors")
_ROUNDING = 1e-7
_PRINTED_ROUNDING = 1e-6
_TIMES_THE_NOISE = 5
_HARMLESS_NOISE = 1e-4  # as from the order of a GPU's sums; any more could hide a real change
_NUMBER = re.compile(r"0x[\da-f]+|-?\d+(?:\.\d*)?(?:e[-+]?\d+)?|\bnan\b|-?\binf\b")

Rerun = Callable[[], Report]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


def compare_results(before: Report, after: Report, before_again: Rerun, after_again: Rerun) -> Outcome:
    """A program is run again only where the results differ, to tell its own noise from a change."""
    outcomes = []
    for kind in _KINDS:
        old, new = before.observed.get(kind, []), after.observed.get(kind, [])
        if len(old) != len(new) or max(_gaps(old, new), default=0) > _ROUNDING:
            outcomes.append(_compare_series(kind, old, new, before_again().observed.get(kind, [])))
    if not any(each.verdict == "changes" for each in outcomes):
        outcomes.append(_compare_text(before, after, before_again, after_again))
    return min(outcomes, key=lambda each: ("changes", "inconclusive", "preserves").index(each.verdict))


def _compare_series(kind: str, old: Sequence[float], new: Sequence[float], repeated: Sequence[float]) -> Outcome:
    if len(old) != len(repeated):
        return Outcome("inconclusive", f"the original has another number of {kind} in each run")
    if len(old) != len(new) and kind == "outputs":  # as when `model.forward(x)` becomes `model(x)`
        return Outcome("inconclusive", "models are called another number of times, so their outputs can't be matched")
    if len(old) != len(new):
        return Outcome("changes", f"the run has another number of {kind}")
    noise = _gaps(old, repeated)
    most = max(noise)
    first_noisy = next((i for i, gap in enumerate(noise) if gap), len(noise))
    for i, gap in enumerate(_gaps(old, new)):
        if gap > _ROUNDING + _TIMES_THE_NOISE * most or (i < first_noisy and gap > _HARMLESS_NOISE):
            if kind == "losses":
                return Outcome("changes", f"loss {i + 1} went from {old[i]:.6g} to {new[i]:.6g}")
            return Outcome("changes", f"the {kind} differ by {gap:.2g} of their size")
    if most > _HARMLESS_NOISE:
        cause = f"the original's own {kind} vary by {most:.2g} of their size from run to run"
        return Outcome("inconclusive", f"{cause}, which could hide a change")
    return Outcome("preserves", "within the original's own noise")


def _gap(a: float, b: float) -> float:
    if a == b or (math.isnan(a) and math.isnan(b)):
        return 0
    return abs(a - b) / max(abs(a), abs(b)) if math.isfinite(a) and math.isfinite(b) else math.inf


def _gaps(old: Sequence[float], new: Sequence[float]) -> list[float]:
    return [_gap(a, b) for a, b in zip(old, new, strict=False)]


class _Text:
    """What a run printed or logged, by slot: one number's place in the lines of one form, or those lines' count.

    So a loss is compared though the time beside it varies, and though a progress bar adds lines.
    """

    def __init__(self, report: Report) -> None:
        self.lines: dict[str, list[str]] = defaultdict(list)
        self.slots: dict[tuple[str, int], list[float]] = defaultdict(list)
        for line in (*report.output.splitlines(), *report.logged):
            form = _NUMBER.sub("0", line)
            self.lines[form].append(line)
            for i, text in enumerate(("0", *_NUMBER.findall(line))):
                self.slots[form, i].append(0 if text.startswith("0x") else float(text))

    def differences(self, other: _Text) -> list[tuple[str, int]]:
        return [
            slot
            for slot in self.slots | other.slots
            for own, others in [(self.slots.get(slot, []), other.slots.get(slot, []))]
            if len(own) != len(others) or max(_gaps(own, others)) > _PRINTED_ROUNDING
        ]


def _compare_text(before: Report, after: Report, before_again: Rerun, after_again: Rerun) -> Outcome:
    old, new = _Text(before), _Text(after)
    differing = changed = old.differences(new)
    for text, rerun in ((old, before_again), (new, after_again)):
        varying = set(text.differences(_Text(rerun()))) if changed else set()
        changed = [slot for slot in changed if slot not in varying]
    if changed:
        return Outcome("changes", _describe_change(old, new, changed))
    if differing and not any(before.observed.values()):
        return Outcome("inconclusive", "what it prints varies from run to run, and there is nothing else to compare")
    return Outcome("preserves")


def _describe_change(old: _Text, new: _Text, slots: Sequence[tuple[str, int]]) -> str:
    form = slots[0][0]
    pairs = [(a, b) for a, b in zip(old.lines[form], new.lines[form], strict=False) if a != b]
    if pairs:
        return f"it printed {pairs[0][1][:60]!r} in place of {pairs[0][0][:60]!r}"
    fewer, more = sorted((old.lines[form], new.lines[form]), key=len)
    return f"it {'also' if more is new.lines[form] else 'no longer'} printed {more[len(fewer)][:60]!r}"
