"""Functions that make tensors and arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchlint.shapes.fitting import Fit, Undecided
from torchlint.shapes.highest import Highest
from torchlint.shapes.operations.reading import as_size, extent
from torchlint.shapes.shape import CONTIGUOUS, Shape, any_shape
from torchlint.shapes.sizes import Polynomial, Size, floor_quotient, product, unknown


def sized(fit: Fit, *sizes: Any, size: Any = None) -> Shape:
    return extent(fit, sizes or (size,))._replace(layout=CONTIGUOUS)


def filled(fit: Fit, size: Any, fill_value: Any = 0, dtype: Any = None) -> Shape:
    return sized(fit, size)


def array_of(fit: Fit, shape: Any, *options: Any, **keywords: Any) -> Shape:
    return extent(fit, (shape,))


def drawn(position: int, fit: Fit, *arguments: Any, size: Any = None, **keywords: Any) -> Shape:
    """NumPy's distributions, whose `size` is at this position."""
    return extent(fit, (arguments[position] if len(arguments) > position else size,))


def sized_like(fit: Fit, input: Any, *sizes: Any, size: Any = None) -> Shape:
    return sized(fit, *sizes, size=size)


def filled_like(fit: Fit, input: Any, size: Any, fill_value: Any) -> Shape:
    return sized(fit, size)


def random_integers(fit: Fit, *arguments: Any, low: Any = 0, high: Any = None, size: Any = None) -> Shape:
    bounds, size = (arguments[:-1], arguments[-1]) if size is None and arguments else (arguments, size)
    return _integers_below(extent(fit, (size,)), bounds[-1] if high is None and bounds else high)


def random_array_of_integers(fit: Fit, low: Any, high: Any = None, size: Any = None, dtype: Any = None) -> Shape:
    return _integers_below(extent(fit, (size,)), low if high is None else high)


def _integers_below(shape: Shape, high: Any) -> Shape:
    count = product(shape.sizes)
    if not (isinstance(high, int) and isinstance(count, int)):
        return shape._replace(holds="integers")
    return shape._replace(holds="integers", highest=Highest.of_draws(high, count))


def arange(fit: Fit, *bounds: Any, start: Any = 0, end: Any = None, step: Any = 1) -> Shape:
    if len(bounds) == 1 and end is None:
        [end] = bounds
    else:
        start, end, step = (*bounds, *(start, end, step)[len(bounds) :])[:3]
    if all(isinstance(each, int) for each in (start, end, step)) and step:
        values = range(start, end, step)
        highest = Highest(max(values[0], values[-1])) if values else None
        return Shape((len(values),), None, CONTIGUOUS, "integers", highest)
    if any(isinstance(each, float) for each in (start, end)) or not isinstance(step, int) or step <= 0:
        return Shape((unknown(),))
    return Shape((floor_quotient(as_size(end) - as_size(start) + (step - 1), step),), None, CONTIGUOUS, "integers")


def linspace(fit: Fit, start: Any, end: Any, steps: Size, base: Any = 10) -> Shape:
    return Shape((steps,))


def permutation(fit: Fit, n: Size) -> Shape:
    return arange(fit, n)


def eye(fit: Fit, n: Size, m: Any = None) -> Shape:
    return Shape((n, n if m is None else as_size(m)))


def from_data(fit: Fit, data: Any, dtype: Any = None) -> Shape:
    # What is computed from unknown values may be an array, also where it passes for a flag or a number.
    shape = any_shape() if isinstance(data, bool | Polynomial) else _nested(data)
    if not isinstance(data, Shape) and (integers := list(_integers_in(data))):
        shape = shape._replace(highest=Highest(max(integers)))
    return shape._replace(layout=None, holds=shape.holds if dtype is None else None)


def _integers_in(data: Any) -> Iterator[int]:
    if type(data) is int:
        yield data
    elif type(data) is tuple:
        yield from (each for item in data for each in _integers_in(item))


def _nested(data: Any) -> Shape:
    if isinstance(data, Shape):
        return data
    if isinstance(data, int | float | Polynomial):
        if type(data) is int:
            return Shape(holds="integers")
        return Shape(holds="booleans" if isinstance(data, bool) else None)
    if type(data) is not tuple:
        return any_shape()
    items = [_nested(each) for each in data]
    if any(each.lead or each.sizes != items[0].sizes for each in items) or any(isinstance(e, Shape) for e in data):
        raise Undecided  # torch takes a tensor of one element for a number, and NumPy doesn't
    holds = {each.holds for each in items}
    sizes = (len(items), *(items[0].sizes if items else ()))
    return Shape(sizes, None, None, holds.pop() if len(holds) == 1 else None)


def legacy(fit: Fit, *arguments: Any) -> Shape:
    """`torch.FloatTensor` and its kin take sizes one by one, or data. A `torch.Size` looks like data here."""
    if len(arguments) == 1 and isinstance(arguments[0], Shape):
        return arguments[0].arranged(*arguments[0].sizes)._replace(holds=None)
    if len(arguments) == 1 and not isinstance(arguments[0], int):
        raise Undecided
    return sized(fit, *arguments or (0,))


def legacy_from_list(fit: Fit, data: Any) -> Shape:
    return from_data(fit, data)._replace(holds=None)
