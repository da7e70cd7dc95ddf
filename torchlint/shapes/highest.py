"""The highest of some integers, such as labels or ids."""

from __future__ import annotations

# With this many draws for each possible value, the highest one all but surely turns up.
_DRAWS_FOR_EACH_VALUE = 3


class Highest:
    """A value that they are sure to reach. Views and copies share it, so a change to one of them ends it for all."""

    __slots__ = ("_has_changed", "_value", "_whole", "drawn_below")

    def __init__(self, value: int, drawn_below: int | None = None, whole: Highest | None = None) -> None:
        self._value = value
        self.drawn_below = drawn_below
        self._whole: Highest = whole._whole if whole else self
        self._has_changed = False

    @classmethod
    def of_draws(cls, bound: int, count: int, whole: Highest | None = None) -> Highest | None:
        if count < 2 * _DRAWS_FOR_EACH_VALUE:
            return None
        return cls(bound - max(bound * _DRAWS_FOR_EACH_VALUE // count, 1), bound, whole)

    def of_a_part(self, count: object) -> Highest | None:
        """Only random draws are alike in every part."""
        return self.of_draws(self.drawn_below, count, self) if self.drawn_below and isinstance(count, int) else None

    def reaches(self, bound: object) -> bool:
        return isinstance(bound, int) and self._value >= bound and not self._whole._has_changed

    def forget(self) -> None:
        self._whole._has_changed = True

    def __str__(self) -> str:
        return f"{self._value} or more" if self.drawn_below and self._value < self.drawn_below - 1 else str(self._value)
