"""How operations change the layout in memory, and which views a layout allows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torchlint.shapes.fitting import Fit, Misfit
from torchlint.shapes.shape import CONTIGUOUS, Layout, Shape
from torchlint.shapes.sizes import Size, product, variables


def _order(layout: Layout, count: int) -> list[int]:
    return [*range(-count, -len(layout.order)), *layout.order]


def _layout(order: Sequence[int], cut: frozenset[int] = frozenset()) -> Layout:
    """Leading axes that are in their places aren't named, so that equal layouts compare equal."""
    while order and order[0] == -len(order):
        order = order[1:]
    return Layout(tuple(order), cut)


def permuted(shape: Shape, sources: Sequence[int]) -> Layout | None:
    """`sources` has the old position of each axis that is spelled out."""
    if shape.layout is None:
        return None
    moved = {old: new for new, old in enumerate(sources, -len(sources))}
    order = [moved[each] for each in _order(shape.layout, len(sources))]
    return _layout(order, frozenset(moved[each] for each in shape.layout.cut))


def dense(shape: Shape) -> Layout | None:
    """An elementwise result keeps the order of its input, and has no gaps."""
    return shape.layout and Layout(shape.layout.order)


def if_contiguous(*shapes: Shape) -> Layout | None:
    return CONTIGUOUS if all(each.layout == CONTIGUOUS for each in shapes) else None


def check_view(fit: Fit, shape: Shape, target: Shape) -> None:
    """A view can merge only axes that follow each other in memory."""
    if shape.layout in (None, CONTIGUOUS) or shape.lead != target.lead or 0 in shape.sizes:
        return
    shape, target = fit.shape(shape), fit.shape(target)
    assert shape.layout is not None
    if not _variables(target.sizes) <= _variables(shape.sizes):
        return
    order = [each for each in _order(shape.layout, len(shape.sizes)) if shape.sizes[each] != 1]
    neighbours = {pair for pair in pairwise(order) if pair[1] not in shape.layout.cut}
    kept = {product(target.sizes[i:]) for i in range(len(target.sizes))}
    for outer, inner in pairwise(sorted(order)):
        if (outer, inner) not in neighbours and product(shape.sizes[inner:]) not in kept:
            misfit = Misfit(
                "strides",
                f"{{operation}} can't turn {shape} into {target}, since its axes aren't in order in memory",
                "use `reshape`, which copies where it must",
            )
            if all(isinstance(shape.sizes[each], int) for each in order):
                raise misfit
            misfit.is_certain, fit.warning = False, misfit  # an unknown size may be 1
            return


def _variables(sizes: Sequence[Size]) -> set[object]:
    return {each for size in sizes for each in variables(size)}
