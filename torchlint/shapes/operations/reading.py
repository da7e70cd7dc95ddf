"""Arguments that may be written in several ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchlint.shapes.fitting import Fit, Undecided
from torchlint.shapes.shape import Lead, Opaque, Shape, any_shape
from torchlint.shapes.sizes import Polynomial, Size, unknown

Shapes = Sequence[Shape]


class Some(tuple[Any, ...]):
    """Some members of a list of tensors whose length isn't known."""


def as_size(value: Any) -> Size:
    if isinstance(value, Opaque):
        return value.size
    return value if isinstance(value, int | Polynomial) else unknown()


def as_shape(value: Any) -> Shape:
    if isinstance(value, Shape | Opaque):
        return value.shape if isinstance(value, Opaque) else value
    if isinstance(value, bool):  # what the run takes for an answer may be a comparison of unknown tensors
        return any_shape()
    if isinstance(value, int | float | complex | Polynomial):
        return Shape()
    raise Undecided


def listed(arguments: Sequence[Any]) -> Sequence[Any]:
    """Given one by one, or in one sequence. A single unknown may be either."""
    if len(arguments) == 1 and type(arguments[0]) is tuple:
        return arguments[0]
    if len(arguments) == 1 and not isinstance(arguments[0], int | Polynomial | Lead):
        raise Undecided
    return arguments


def extent(fit: Fit, arguments: Sequence[Any]) -> Shape:
    """The shape that a list of sizes asks for. It may start with the unknown axes of another shape."""
    sizes = list(listed(arguments))
    lead = sizes.pop(0) if sizes and isinstance(sizes[0], Lead) else None
    if any(isinstance(each, Lead) or type(each) is tuple for each in sizes):
        raise Undecided
    return fit.shape(Shape(tuple(map(as_size, sizes)), lead))


def for_each_axis(value: Any, count: int) -> list[Size | None]:
    """An option such as a stride, which is one number or one for each axis. None where it isn't known."""
    values = value if type(value) is tuple and len(value) in (1, count) else (value,)
    return [each if isinstance(each, int | Polynomial) else None for each in values] * (count // len(values))


def positions(fit: Fit, shape: Shape, dims: Any) -> tuple[Shape, list[int]]:
    found = []
    for dim in dims if type(dims) is tuple else (dims,):
        shape, position = fit.axis(shape, dim)
        found.append(position)
    return shape, found
