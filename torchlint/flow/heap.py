"""Values under guards. There is one heap for all branches: a write on a narrower path makes a `Choice`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence

from torchlint.flow.logic import ALWAYS, NEVER, Guard, Logic
from torchlint.flow.values.base import FALSE, TRUE, UNKNOWN, Choice, Obj, Value
from torchlint.flow.values.symbols import Symbol

MAX_ALTERNATIVES = 6
# A value becomes unknown once telling its alternatives apart takes more atoms than this, or than the path and this.
MAX_HEIGHT = 8
MAX_HEIGHT_OVER_PATH = 5


class Heap(ABC):
    def __init__(self) -> None:
        self.logic = Logic()
        self.path: Guard = ALWAYS
        self._split: tuple[Guard, tuple[Guard, ...]] = ALWAYS, (ALWAYS,)
        self.journal: list[tuple[Obj, Hashable, Value | None]] = []

    @property
    def conditions(self) -> tuple[Guard, ...]:
        """The path in parts: how the code got here, then which alternative of each value is being tried."""
        return self._split[1] if self._split[0] == self.path else (self.path,)

    def alternatives(self, value: Value) -> Sequence[tuple[Guard, Value]]:
        """The alternatives that are possible on the current path."""
        if type(value) is not Choice:
            return ((ALWAYS, value),)
        if (path := self.path) == ALWAYS:
            return value.alternatives
        overlap, possible = self.logic.overlap, []
        for each in value.alternatives:
            if overlap(each[0], path):
                possible.append(each)
        return possible

    def narrow(self, value: Value) -> Value:
        if type(value) is not Choice or self.path == ALWAYS:
            return value
        possible = self.alternatives(value)
        if len(possible) == len(value.alternatives):
            return value
        return Choice(possible) if len(possible) > 1 else possible[0][1] if possible else UNKNOWN

    @abstractmethod
    def escape(self, *values: Value) -> None:
        """Hands values to code that can't be seen."""

    def choose(self, alternatives: Iterable[tuple[Guard, Value]]) -> Value:
        """One value for all the alternatives."""
        logic = self.logic
        merged: dict[Hashable, tuple[Guard, Value]] = {}
        lost: list[Value] = []
        for outer, value in alternatives:
            is_a_choice = type(value) is Choice
            for guard, option in value.alternatives if is_a_choice else ((outer, value),):  # type: ignore[attr-defined]
                if is_a_choice:
                    guard = logic.both(outer, guard)
                if guard == NEVER:
                    continue
                key = option.identity()
                if key not in merged and len(merged) >= MAX_ALTERNATIVES:
                    lost.append(option)
                    option, key = UNKNOWN, UNKNOWN.identity()
                if key in merged:
                    earlier, known = merged[key]
                    merged[key] = logic.either(earlier, guard), known.merged_with(option)
                else:
                    merged[key] = guard, option
        kept = [*merged.values()]
        if len(kept) > 1:
            for guard, _ in kept:
                if logic.heights[abs(guard)] > MAX_HEIGHT and self._is_too_tall(guard):
                    lost, kept = [*lost, *(option for _, option in kept)], []
                    break
        if lost and (objects := [each for each in lost if isinstance(each, Obj) and not isinstance(each, Symbol)]):
            self.escape(*objects)  # they live on under a name that is no longer followed
        return Choice(kept) if len(kept) > 1 else kept[0][1] if kept else UNKNOWN

    def _is_too_tall(self, guard: Guard) -> bool:
        heights = self.logic.heights
        return heights[abs(guard)] > max(MAX_HEIGHT, heights[abs(self.path)] + MAX_HEIGHT_OVER_PATH)

    def either(self, guard: Guard, if_true: Value, if_false: Value) -> Value:
        return self.choose(((guard, if_true), (-guard, if_false)))

    def boolean(self, guard: Guard) -> Value:
        if guard in (ALWAYS, NEVER):
            return TRUE if guard == ALWAYS else FALSE
        return UNKNOWN if self._is_too_tall(guard) else Choice([(guard, TRUE), (-guard, FALSE)])

    def replace(self, value: Value, function: Callable[[Value], Value]) -> Value:
        """Maps every alternative through a function that has no effects."""
        if type(value) is not Choice:
            return function(value)
        return self.choose((guard, function(option)) for guard, option in value.alternatives)

    def pair(self, first: Value, second: Value, function: Callable[[Value, Value], Value]) -> Value:
        """Maps every possible pair of alternatives through a function that has no effects."""
        if not isinstance(first, Choice) and not isinstance(second, Choice):
            return function(first, second)
        return self.narrow(
            self.choose(
                (self.logic.both(one, other), function(left, right))
                for one, left in self.alternatives(first)
                for other, right in self.alternatives(second)
            )
        )

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Runs `action` for each possible alternative, on the path where that one holds."""
        if type(value) is not Choice:
            return action(value)
        logic, before, after = self.logic, self.path, NEVER
        results, split, conditions = [], self._split, self.conditions
        for guard, option in value.alternatives:
            self.path = logic.both(before, guard)
            if self.path != NEVER:
                self._split = self.path, (*conditions, guard)
                results.append((guard, action(option)))
                after = logic.either(after, self.path)
        self.path, self._split = after if results else before, split
        return self.choose(results)

    def when(self, value: Value, test: Callable[[Value], Guard]) -> Guard:
        """The guard under which the value passes a test."""
        if type(value) is not Choice:
            return test(value)
        logic, result = self.logic, NEVER
        for guard, option in self.alternatives(value):
            result = logic.either(result, logic.both(guard, test(option)))
        return result

    def write(self, owner: Obj, key: Hashable, value: Value) -> None:
        if self.path == NEVER:
            return
        if self.path != owner.born and (elsewhere := self.logic.both(owner.born, -self.path)) != NEVER:
            value = self.choose(((self.path, value), (elsewhere, owner.cell(key))))
            value = self.identified(value) if isinstance(key, str) else value
        self.overwrite(owner, key, value)

    def overwrite(self, owner: Obj, key: Hashable, value: Value) -> None:
        """Writes on every path."""
        self.journal.append((owner, key, owner.cells.get(key)))
        owner.cells[key] = value

    def undo(self, mark: int, older_than: float = float("inf")) -> None:
        """Takes back the writes since the journal was `mark` long, to objects made before a serial."""
        for owner, key, old in reversed(self.journal[mark:]):
            if owner.age >= older_than:
                continue
            if old is None:
                owner.cells.pop(key, None)
            else:
                owner.cells[key] = old
        del self.journal[mark:]

    def identified(self, value: Value) -> Value:
        """The value with an identity, so that later tests of it agree with each other."""
        if value is UNKNOWN:
            return Symbol()
        if type(value) is Choice:
            for _, first in value.alternatives:
                if first is UNKNOWN:
                    return Choice(
                        [(guard, Symbol() if each is UNKNOWN else each) for guard, each in value.alternatives]
                    )
        return value
