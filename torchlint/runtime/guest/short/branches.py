"""Finds the branches that only a later pass of a loop would take, such as `if step % 1000 == 0`, and takes them early.

Such a branch is one that has never been taken, though a number in its condition changes from pass to pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Tuple

from ..protocol import Report

_MAX_FORCING_PASSES = 8


class RunningLoop:
    """What this file needs of a running loop."""

    def __init__(self, started: int) -> None:
        self.started = started
        self.is_cut = False
        self.forcing_passes = 0
        self.has_forced = False  # in the current pass
        self.drives: set[Operand] = set()


class Operand:
    """An expression of one function, which may stand in several of its conditions."""

    def __init__(self, is_counter: bool) -> None:
        self.is_counter = is_counter  # its function loops over it, or adds to it
        self.value: Any = None
        self.tick = -1
        self.conditions: dict[Condition, None] = {}


class Condition:
    def __init__(self, place: str, untaken: set[bool], leaves_the_loop: bool, inside: Sequence[Branch]) -> None:
        self.place = place
        self.untaken = untaken  # the outcomes that lead to code of their own
        self.leaves_the_loop = leaves_the_loop
        self.inside = inside
        self.all_inputs: list[str] | None = None  # of its function, if that only does arithmetic
        self.on_the_way: bool | None = None  # the outcome to take once more, for a condition inside this one
        self.operands: set[Operand] = set()


Branch = Tuple[Condition, bool]


class Branches:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._left_behind: dict[Condition, None] = {}

    def note(
        self, condition: Condition, operand: Operand, value: Any, tick: int, active: Sequence[RunningLoop]
    ) -> None:
        condition.operands.add(operand)
        operand.conditions[condition] = None
        if value is None or value != operand.value:  # None stands for a tensor, which is taken to change
            driver = next((loop for loop in reversed(active) if loop.started < operand.tick), None)
            if driver:
                driver.drives.add(operand)
        for loop in active if operand.is_counter else ():
            if loop.forcing_passes:  # inside a forced branch, it hasn't had the time to be seen changing
                loop.drives.add(operand)
        operand.value, operand.tick = value, tick

    def decide(self, condition: Condition, outcome: bool, active: Sequence[RunningLoop]) -> bool:
        wanted = condition.untaken | {condition.on_the_way}
        if outcome not in wanted and (not outcome) in wanted:
            # A branch that leaves the loop waits a pass, or the others would lose their turn.
            least = 1 + condition.leaves_the_loop
            for loop in active:
                if loop.forcing_passes >= least and not loop.drives.isdisjoint(condition.operands):
                    self._report.forced_branches.append(condition.place)
                    loop.has_forced, outcome = True, not outcome
                    break
        condition.untaken.discard(outcome)
        condition.on_the_way = None
        return outcome

    def wants_another_pass(self, loop: RunningLoop) -> bool:
        is_stuck = loop.forcing_passes >= _MAX_FORCING_PASSES or (loop.forcing_passes >= 2 and not loop.has_forced)
        if is_stuck or not _waiting_for(loop):
            return False
        for condition in _waiting_for(loop):
            for outer, outcome in condition.inside:
                outer.on_the_way = outcome
        loop.forcing_passes += 1
        loop.has_forced = False
        return True

    def leave(self, loop: RunningLoop) -> None:
        if loop.is_cut:
            self._left_behind.update(dict.fromkeys(_waiting_for(loop)))

    def finish(self) -> None:
        self._report.untaken_branches = sorted({each.place for each in self._left_behind if each.untaken})


def _waiting_for(loop: RunningLoop) -> list[Condition]:
    return [condition for operand in loop.drives for condition in operand.conditions if condition.untaken]
