"""What is known of a tensor's axes."""

from __future__ import annotations

from typing import Literal, NamedTuple

from torchlint.shapes.highest import Highest
from torchlint.shapes.sizes import Size, product, unknown


class Axes:
    """Any number of unknown axes. They are counted from the right, where most operations look."""

    __slots__ = ("_sizes",)

    def __init__(self) -> None:
        self._sizes: dict[int, Size] = {}

    def size(self, depth: int) -> Size:
        if depth not in self._sizes:
            self._sizes[depth] = unknown()
        return self._sizes[depth]


class Lead(NamedTuple):
    """Those of some unknown axes that are left when the last `depth` are taken away."""

    axes: Axes
    depth: int = 0


class Layout(NamedTuple):
    """How the elements lie in memory. Axes have negative numbers, and any that aren't named come first, in order."""

    order: tuple[int, ...] = ()  # from the largest stride to the smallest
    cut: frozenset[int] = frozenset()  # a slice has shortened these, so there are gaps between their runs


CONTIGUOUS = Layout()


class Shape(NamedTuple):
    sizes: tuple[Size, ...] = ()
    lead: Lead | None = None  # before the sizes
    layout: Layout | None = None
    holds: Literal["booleans", "integers"] | None = None
    highest: Highest | None = None

    @property
    def rank(self) -> int | None:
        return None if self.lead else len(self.sizes)

    @property
    def says_something(self) -> bool:
        return not self.lead or any(str(each) != "?" for each in self.sizes)

    def arranged(self, *sizes: Size, layout: Layout | None = None) -> Shape:
        """The same values or some of them, with other axes after the lead."""
        highest = self.highest
        if highest and (count := product(sizes)) != product(self.sizes):
            highest = highest.of_a_part(count)
        return Shape(sizes, self.lead, layout, self.holds, highest)

    def reaches(self, bound: object) -> bool:
        """Whether it is sure to hold an integer that isn't below this."""
        return self.highest is not None and self.highest.reaches(bound)

    def computed(self, *sizes: Size, layout: Layout | None = None) -> Shape:
        """New values, with these axes after the lead."""
        return Shape(sizes, self.lead, layout)

    def with_size(self, position: int, size: Size) -> Shape:
        sizes = list(self.sizes)
        sizes[position] = size
        return self.arranged(*sizes)

    def without(self, *positions: int) -> Shape:
        """Positions are negative."""
        return self.arranged(*(size for i, size in enumerate(self.sizes, -len(self.sizes)) if i not in positions))

    def __str__(self) -> str:
        words = ["..."] * bool(self.lead) + [str(size) for size in self.sizes]
        return f"({', '.join(words)}{',' * (self.rank == 1)})"


def any_shape(*last: Size) -> Shape:
    return Shape(last, Lead(Axes()))


def joined(first: Shape, second: Shape) -> Shape:
    """What holds for both."""
    if first == second:
        return first
    pairs = list(zip(reversed(first.sizes), reversed(second.sizes), strict=False))[::-1]
    sizes = tuple(one if one == other else unknown() for one, other in pairs)
    is_aligned = first.lead == second.lead and len(first.sizes) == len(second.sizes)
    return Shape(sizes, first.lead if is_aligned else Lead(Axes()))


class Opaque(NamedTuple):
    """An argument of unknown type: what it is as a number, and as a tensor."""

    size: Size
    shape: Shape
