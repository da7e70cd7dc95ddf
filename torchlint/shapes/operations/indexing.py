"""Subscripts, and the functions that pick elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.arithmetic import broadcast
from torchlint.shapes.operations.strides import if_contiguous
from torchlint.shapes.shape import Layout, Opaque, Shape, any_shape
from torchlint.shapes.sizes import (
    Polynomial,
    Size,
    floor_quotient,
    is_every_sample,
    is_never_zero,
    sign,
    smaller,
    unknown,
)


def sliced(size: Size, key: slice) -> Size:
    bounds = (key.start, key.stop, key.step)
    if isinstance(size, int) and all(isinstance(each, int | None) for each in bounds) and key.step != 0:
        return len(range(size)[key])
    if not all(isinstance(each, int | Polynomial | None) for each in bounds):
        return unknown()
    start, stop = _bound(size, key.start, 0), _bound(size, key.stop, size)
    if start is None or stop is None or not isinstance(key.step, int | None) or (step := key.step or 1) < 0:
        return unknown()
    if key.start is not None and sign(key.start) == -1 and key.stop is None:
        return floor_quotient(smaller(-key.start, size) + (step - 1), step)
    return floor_quotient(smaller(stop, size) - start + (step - 1), step)


def _bound(size: Size, bound: Size | None, default: Size) -> Size | None:
    if bound is None:
        return default
    return None if sign(bound) is None else size + bound if sign(bound) == -1 else bound


def _consumed(key: Any) -> int:
    if isinstance(key, Shape) and key.holds == "booleans":
        return len(key.sizes)
    return int(key is not None and key is not ...)


def _is_understood(key: Any) -> bool:
    if isinstance(key, Shape):  # a vector takes one axis whatever it holds
        return key.holds == "integers" or key.rank == 1 or (key.holds == "booleans" and bool(key.rank))
    return key is None or key is ... or (isinstance(key, int | Polynomial | slice) and not isinstance(key, bool))


def subscript(fit: Fit, input: Shape, *keys: Any) -> Shape:
    if not all(map(_is_understood, keys)):
        return _keeping_the_last(input, keys)
    count = sum(map(_consumed, keys))
    if sum(each is ... for each in keys) > 1 or (input.rank == 0 and count):  # torch 0.3 had `loss.data[0]`
        raise Undecided
    try:
        input = fit.trailing(input, count)
    except Misfit:
        message = f"{input} is given {count} indices"
        raise Misfit(
            "index", message, "give one index for each axis", is_about_rank=True, raises="IndexError"
        ) from None
    if keys[:1] != (...,):
        input = fit.closed(input)
    at = next((i for i, each in enumerate(keys) if each is ...), len(keys))
    return _picked(input, [*keys[:at], *[slice(None)] * (len(input.sizes) - count), *keys[at + 1 :]], ... in keys[1:-1])


def _keeping_the_last(input: Shape, keys: Sequence[Any]) -> Shape:
    """An unknown index is taken to leave the features alone."""
    is_spared = len(keys) < len(input.sizes) and not any(each is ... or each is None for each in keys)
    if is_spared or (keys[-1] == slice(None) and input.sizes and (len(keys) == input.rank or keys[0] is ...)):
        return any_shape(input.sizes[-1])
    return any_shape()


def _picked(input: Shape, keys: Sequence[Any], may_be_apart: bool) -> Shape:
    sizes: list[Size] = []
    indices: list[tuple[int, Shape]] = []  # each with the place of its axes in the result
    rest = iter(input.sizes)
    for key in keys:
        taken = [next(rest) for _ in range(_consumed(key))]
        if key is None or isinstance(key, slice):
            sizes.append(1 if key is None else taken[0] if key == slice(None) else sliced(taken[0], key))
        elif isinstance(key, Shape):
            indices.append((len(sizes), _index(input, key, taken)))
        elif isinstance(key, int) and isinstance(taken[0], int) and not -taken[0] <= key < taken[0]:
            raise _past_the_end(input, key, taken[0])
    if not indices:
        part = input.arranged(*sizes, layout=_layout_after(input, keys, sizes))
        return part._replace(highest=input.highest) if keys and _takes_each_row(keys) else part
    at, index = indices[0]
    for _, each in indices[1:]:
        index = broadcast(index, each)
    is_mixed = any(isinstance(each, int | Polynomial) for each in keys) and at > 0  # NumPy and torch disagree there
    if index.lead or is_mixed or any(place != at or may_be_apart for place, _ in indices[1:]):
        return any_shape(*sizes[indices[-1][0] :])
    return input.arranged(*sizes[:at], *index.sizes, *sizes[at:])._replace(highest=None)


def _takes_each_row(keys: Sequence[Any]) -> bool:
    return is_every_sample(keys[0]) and all(each == slice(None) for each in keys[1:])


def _index(input: Shape, key: Shape, taken: Sequence[Size]) -> Shape:
    if key.holds != "integers":
        for size, length in zip(taken, key.sizes, strict=True) if key.holds else ():
            if size != length and isinstance(size - length, int):
                message = f"a mask of {key} doesn't match {input}"
                raise Misfit("operands", message, "give the mask the shape of what it picks from", raises="IndexError")
        return Shape((unknown(),))
    if key.reaches(taken[0]) and isinstance(taken[0], int):
        raise _past_the_end(input, key.highest, taken[0])
    return key


def _past_the_end(input: Shape, index: object, size: int) -> Misfit:
    message = f"index {index} is past an axis of size {size} in {input}"
    return Misfit("index", message, f"the last index there is {size - 1}", raises="IndexError")


def _layout_after(input: Shape, keys: Sequence[Any], sizes: Sequence[Size]) -> Layout | None:
    if input.layout is None:
        return None
    if not all(isinstance(each, slice) and each.step is None for each in keys):
        is_a_row = all(each is None or each == slice(None) for each in keys[1:]) and not isinstance(keys[0], slice)
        return if_contiguous(input) if is_a_row and not input.lead else None
    changed = [i for i in range(-len(sizes), 0) if sizes[i] != input.sizes[i]]
    cut = [i for i in changed if sizes[i] != 1 and is_never_zero(input.sizes[i] - sizes[i])]
    are_prefixes = all(each.start is None and each.stop != 1 for each in keys)
    if cut != changed and not (input.layout.order and are_prefixes):  # axes that are out of order then stay so
        return None
    return Layout(input.layout.order, input.layout.cut.union(cut))


def select(fit: Fit, input: Shape, dim: Any, index: Any) -> Shape:
    input, position = fit.axis(input, dim)
    return input.without(position)


def index_select(fit: Fit, input: Shape, dim: Any, index: Shape) -> Shape:
    input, position = fit.axis(input, dim)
    return input.with_size(position, index.sizes[0] if index.rank == 1 else unknown())._replace(highest=None)


def gather(fit: Fit, input: Shape, dim: Any, index: Shape, *, sparse_grad: Any = False) -> Shape:
    if input.rank and index.rank != 0 and 0 not in index.sizes:
        index = fit.ranked(index, input.rank)
    return index.computed(*index.sizes)


def assigned(fit: Fit, target: Shape, value: Shape | Opaque | Any) -> Shape:
    """`x[key] = value`, where `target` is `x[key]`."""
    if isinstance(value, Shape):
        for size, given in zip(reversed(target.sizes), reversed(value.sizes), strict=False):
            if given not in (1, size) and isinstance(given - size, int):
                message = f"{value} is assigned to a part of shape {target}"
                raise Misfit("operands", message, "make the sizes agree", given, size)
    return target
