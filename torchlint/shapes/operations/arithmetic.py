"""Elementwise operations, broadcasting, reductions and products."""

from __future__ import annotations

from functools import reduce
from itertools import combinations, zip_longest
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.reading import as_shape, as_size, positions
from torchlint.shapes.operations.strides import dense
from torchlint.shapes.shape import CONTIGUOUS, Axes, Lead, Opaque, Shape, any_shape
from torchlint.shapes.sizes import OneOutput, Polynomial, Size, is_batch, is_settled, product, unknown

_ALIGN = "make the sizes agree, or add an axis of size 1 where one of them should be repeated"


def same(fit: Fit, input: Shape, *options: Any, **keywords: Any) -> Shape:
    """New values in the same shape."""
    return input.computed(*input.sizes)


def identity(fit: Fit, input: Shape, *options: Any, **keywords: Any) -> Shape:
    return input


def elementwise(fit: Fit, input: Shape, *options: Any, **keywords: Any) -> Shape:
    return input.computed(*input.sizes, layout=dense(input))


def converted(fit: Fit, input: Shape, *options: Any, **keywords: Any) -> Shape:
    """A move, a cast or a copy, which may or may not close the gaps in memory."""
    is_kept = input.layout and not input.layout.cut and "memory_format" not in keywords
    return input._replace(layout=input.layout if is_kept else None, holds=None)


def cast_to_integers(fit: Fit, input: Shape) -> Shape:
    return converted(fit, input)._replace(holds="integers")


def cast_to_booleans(fit: Fit, input: Shape) -> Shape:
    return input.computed(*input.sizes)._replace(holds="booleans")


def contiguous(fit: Fit, input: Shape, memory_format: Any = None) -> Shape:
    return input._replace(layout=CONTIGUOUS if memory_format is None else None)


def along(fit: Fit, input: Shape, dim: Any = None, *options: Any, **keywords: Any) -> Shape:
    """Such as a softmax."""
    if type(dim) is int and input.rank:
        fit.axis(input, dim)
    return same(fit, input)


def broadcast_size(first: Size, second: Size) -> Size | None:
    """None if they don't broadcast. Beside an axis of some data, a size that a layer gave is taken not to be 1."""
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first - second, int):
        return None
    if isinstance(first, int) or isinstance(second, int):
        return first if isinstance(first, int) else second
    return unknown() if is_settled(first) == is_settled(second) else first if is_settled(first) else second


def broadcast(first: Shape, second: Shape) -> Shape:
    sizes: list[Size] = []
    for one, other in zip_longest(reversed(first.sizes), reversed(second.sizes)):
        if one is None or other is None:
            size, shorter = (other, first) if one is None else (one, second)
            sizes.append(unknown() if shorter.lead and size == 1 else size)
        elif (size := broadcast_size(one, other)) is None:
            message = f"{{operation}} can't broadcast {first} with {second}: {one} meets {other}"
            raise Misfit("operands", message, _ALIGN, one, other)
        else:
            sizes.append(size)
    leads = {(each.lead, len(each.sizes)) for each in (first, second) if each.lead}
    lead, count = next(iter(leads)) if len(leads) == 1 else (None, -1)
    return Shape(tuple(sizes[::-1]), lead if count == len(sizes) else Lead(Axes()) if leads else None)


def check_alignment(fit: Fit, first: Shape, second: Shape) -> None:
    """The first axes of a tensor are broadcast against its last ones, as after a reduction with no `keepdim`."""
    short, long = sorted((first, second), key=lambda each: len(each.sizes))
    count = len(short.sizes)
    if not 0 < count < len(long.sizes) or short.lead != long.lead or short.sizes != long.sizes[:count]:
        return
    size, met = short.sizes[-1], long.sizes[-1]
    if isinstance(met, OneOutput) and long.rank == 2 and is_batch(size) and size != 1:
        message = (
            f"{{operation}} pairs each of the predictions {long} with each of {short}, which gives ({size}, {size})"
        )
        fit.warning = Misfit(
            "operands", message, "call `squeeze(-1)` on the predictions", raises=None, is_certain=False
        )
    if not is_settled(size) and met not in (1, size) and long.sizes[-count:] != short.sizes:
        message = f"{{operation}} lines {short} up with the last axes of {long}, though it has the first ones"
        advice = "keep the reduced axis with `keepdim=True`, or add axes with `[..., None]`"
        fit.warning = Misfit("operands", message, advice, is_certain=False)


def pointwise(fit: Fit, input: Any, *operands: Any, other: Any = 0, **keywords: Any) -> Shape:
    shapes = [fit.shape(as_shape(each)) for each in (input, *operands, other, *_tensors(keywords)) if each is not None]
    result = reduce(broadcast, shapes)
    for pair in combinations(shapes, 2):
        check_alignment(fit, *pair)
    first = next((each for each in shapes if each.rank != 0), result)
    return result._replace(layout=dense(first)) if first[:2] == result[:2] else result


def _tensors(keywords: dict[str, Any]) -> list[Any]:
    return [each for each in keywords.values() if isinstance(each, Shape | Opaque)]


def comparison(fit: Fit, input: Any, other: Any = 0) -> Shape:
    return pointwise(fit, input, other)._replace(holds="booleans")


def bitwise(fit: Fit, input: Any, other: Any = 0) -> Shape:
    holds = {each.holds if isinstance(each, Shape) else None for each in (input, other) if not isinstance(each, int)}
    return pointwise(fit, input, other)._replace(holds=holds.pop() if len(holds) == 1 else None)


def in_place(fit: Fit, input: Shape, *operands: Any, **keywords: Any) -> Shape:
    """The operands broadcast to the receiver, which can't grow."""
    for operand in (each for each in (*operands, *keywords.values()) if isinstance(each, Shape)):
        result = broadcast(input, operand)
        pairs = zip(reversed(input.sizes), reversed(result.sizes), strict=False)
        grows = any(old == 1 and isinstance(new, int) and new != 1 for old, new in pairs)
        if grows or (input.rank is not None and len(operand.sizes) > input.rank):
            raise Misfit("operands", f"{{operation}} can't put {operand} into {input} in place", _ALIGN)
    return input


def where(fit: Fit, condition: Any, input: Any, other: Any) -> Shape:
    return pointwise(fit, condition, input, other)._replace(layout=None)


def masked_fill(fit: Fit, input: Shape, mask: Shape, value: Any) -> Shape:
    """An unknown mask is taken to have no more axes than what it masks."""
    return (
        same(fit, input) if mask.lead and 1 not in input.sizes and input.rank not in (0, 1) else broadcast(input, mask)
    )


def reduction(fit: Fit, input: Shape, dim: Any = None, keepdim: bool = False) -> Shape:
    if dim is None or dim == ():
        return Shape((1,) * len(fit.closed(input).sizes)) if keepdim else Shape()
    input, reduced = positions(fit, input, dim)
    sizes = (1 if i in reduced else size for i, size in enumerate(input.sizes, -len(input.sizes)))
    return input.computed(*(sizes if keepdim else input.without(*reduced).sizes))


def deviation(
    fit: Fit, input: Shape, dim: Any = None, unbiased: Any = True, keepdim: bool = False, *, correction: Any = 1
) -> Shape:
    return reduction(fit, input, None if isinstance(dim, bool) else dim, keepdim)


def norm(fit: Fit, input: Shape, p: Any = 2, dim: Any = None, keepdim: bool = False, *, ord: Any = 2) -> Shape:
    return reduction(fit, input, dim, keepdim)


def index_reduction(fit: Fit, input: Shape, dim: Any = None, keepdim: bool = False) -> Shape:
    return reduction(fit, input, dim, keepdim)._replace(holds="integers")


def extreme(fit: Fit, input: Shape, dim: Any = None, keepdim: bool = False) -> Shape | tuple[Shape, Shape]:
    """`max` and `min`, which also take a second tensor."""
    if isinstance(dim, Shape):
        return pointwise(fit, input, dim)
    values = reduction(fit, input, dim, keepdim)
    return values if dim is None else (values, values._replace(holds="integers"))


def sort(fit: Fit, input: Shape, *options: Any, **keywords: Any) -> tuple[Shape, Shape]:
    return same(fit, input), same(fit, input)._replace(holds="integers")


def topk(
    fit: Fit, input: Shape, k: Size, dim: Any = -1, largest: Any = True, sorted: Any = True
) -> tuple[Shape, Shape]:
    input, position = fit.axis(input, dim)
    if isinstance(size := input.sizes[position], int) and isinstance(k, int) and k > size:
        raise Misfit("index", f"{{operation}} takes {k} of the {size} in {input}", f"take at most {size}")
    values = input.computed(*input.with_size(position, k).sizes, layout=CONTIGUOUS)
    return values, values._replace(holds="integers")


def cosine_similarity(fit: Fit, x1: Shape, x2: Shape, dim: Any = 1, eps: Any = 0) -> Shape:
    return reduction(fit, broadcast(x1, x2), dim)


def _contracted(fit: Fit, first: Shape, second: Shape, size: Size) -> None:
    if not fit.equal(first.sizes[-1], size):
        message = f"{{operation}} can't multiply {first} by {second}: {first.sizes[-1]} meets {size}"
        is_flipped = len(second.sizes) > 1 and first.sizes[-1] == second.sizes[-1]
        advice = "transpose the last two axes of the second" if is_flipped else "make the inner sizes agree"
        raise Misfit("operands", message, advice, first.sizes[-1], size)


def matmul(fit: Fit, input: Shape, other: Shape) -> Shape:
    input, other = fit.trailing(input, 1), fit.trailing(other, 1)
    if other.rank == 1:
        _contracted(fit, input, other, other.sizes[0])
        return input.computed(*input.sizes[:-1])
    if other.rank == 2:
        _contracted(fit, input, other, other.sizes[0])
        return input.computed(*input.sizes[:-1], other.sizes[1], layout=CONTIGUOUS)
    if len(other.sizes) == 1 and not is_settled(other.sizes[0]):  # it may be a vector
        return any_shape()
    if len(other.sizes) == 1 or len(input.sizes) == 1:
        if len(other.sizes) > 1:
            _contracted(fit, input, other, other.sizes[-2])
        return any_shape(other.sizes[-1]) if len(other.sizes) > 1 or len(input.sizes) > 2 else any_shape()
    _contracted(fit, input, other, other.sizes[-2])
    batch = broadcast(input.without(-1, -2), other.without(-1, -2))
    return fit.shape(batch.computed(*batch.sizes, input.sizes[-2], other.sizes[-1], layout=CONTIGUOUS))


def matrix_product(rank: int, fit: Fit, input: Shape, mat2: Shape) -> Shape:
    input, mat2 = fit.ranked(input, rank), fit.ranked(mat2, rank)
    if rank == 3 and not fit.equal(input.sizes[0], mat2.sizes[0]):
        message = f"{{operation}} needs batches of one size, and gets {input} and {mat2}"
        raise Misfit("operands", message, "make the first sizes agree", input.sizes[0], mat2.sizes[0])
    return matmul(fit, input, mat2)


def outer(fit: Fit, input: Shape, vec2: Shape) -> Shape:
    return Shape((*fit.ranked(input, 1).sizes, *fit.ranked(vec2, 1).sizes))


def distances(fit: Fit, x1: Shape, x2: Shape, p: Any = 2, compute_mode: Any = None) -> Shape:
    x2 = fit.trailing(x2, 2)
    return same(fit, matmul(fit, fit.trailing(x1, 2), x2.computed(*x2.sizes[:-2], x2.sizes[-1], x2.sizes[-2])))


def dot_product_attention(
    fit: Fit, query: Shape, key: Shape, value: Shape, attn_mask: Any = None, *options: Any, **keywords: Any
) -> Shape:
    query, key, value = (fit.trailing(each, 2) for each in (query, key, value))
    if not fit.equal(query.sizes[-1], key.sizes[-1]):
        message = f"{{operation}} gets queries of {query} and keys of {key}"
        raise Misfit("operands", message, "make the last sizes agree", query.sizes[-1], key.sizes[-1])
    if isinstance(attn_mask, Shape):
        broadcast(query.computed(*query.sizes[:-1], key.sizes[-2]), attn_mask)
    if 1 in query.sizes[:-2] or len(query.sizes) < max(len(key.sizes), len(value.sizes)):
        return any_shape(query.sizes[-2], value.sizes[-1])
    return query.computed(*query.sizes[:-1], value.sizes[-1])


def single_number(fit: Fit, input: Shape) -> Shape:
    if input.rank and all(isinstance(each, int) for each in input.sizes) and product(input.sizes) != 1:
        raise Misfit(
            "operands", f"{{operation}} needs a single number, and gets {input}", "reduce it, as with `mean()`"
        )
    return input


def one_hot(fit: Fit, tensor: Shape, num_classes: Any = -1) -> Shape:
    if num_classes != -1 and tensor.reaches(num_classes):
        message = f"{{operation}} has {num_classes} classes, and gets labels up to {tensor.highest}"
        raise Misfit("index", message, "give it one class for each label, from 0 to the highest")
    if not isinstance(num_classes, int | Polynomial | Opaque):
        raise Undecided
    return tensor.computed(*tensor.sizes, unknown() if num_classes == -1 else as_size(num_classes))
