"""What is known of a tensor's dimensions."""

from __future__ import annotations

from typing import NamedTuple


class Shape(NamedTuple):
    least_rank: int = 0
    is_exact: bool = False  # it has just that many dimensions
    last: int | None = None  # the size of the last one

    def changed_by(self, dimensions: int) -> Shape:
        return Shape(max(self.least_rank + dimensions, 0), self.is_exact and self.least_rank + dimensions >= 0)

    @property
    def rank(self) -> int | None:
        return self.least_rank if self.is_exact else None


ANY_SHAPE, SCALAR, NOT_SCALAR = Shape(), Shape(0, True), Shape(1)
