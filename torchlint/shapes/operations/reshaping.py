"""Operations that rearrange, repeat, join and split tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations import strides
from torchlint.shapes.operations.arithmetic import check_alignment
from torchlint.shapes.operations.reading import Shapes, Some, as_size, extent, listed, positions
from torchlint.shapes.shape import Shape, any_shape
from torchlint.shapes.sizes import Polynomial, Size, floor_quotient, is_settled, product, quotient, unknown

_MAX_PIECES = 16


def inferred(fit: Fit, sizes: Sequence[Size], wanted: Sequence[Size], whole: Shape) -> list[Size]:
    """`wanted`, with its -1 filled in so that it has as many elements as `sizes`."""
    count, given = fit.size(product(sizes)), fit.size(product(each for each in wanted if each != -1))
    if list(wanted).count(-1) > 1 or 0 in (count, given):
        raise Undecided
    rest = quotient(count, given)
    if -1 in wanted and (isinstance(rest, int) or rest.factors):
        return [rest if each == -1 else each for each in wanted]
    if -1 not in wanted and fit.equal(count, given):
        return [fit.size(each) for each in wanted]
    message = f"{{operation}} can't turn {whole} into {whole.computed(*wanted)}"
    raise Misfit("view", message, _size_that_fits(count, wanted), rest, 1)


def _size_that_fits(count: Size, wanted: Sequence[Size]) -> str:
    for i in reversed(range(len(wanted))) if -1 not in wanted else ():
        size = quotient(count, product([*wanted[:i], *wanted[i + 1 :]]))
        if isinstance(size, int) or (size.factors and is_settled(size) and "//" not in str(size)):
            return f"it would fit with {size} in place of {wanted[i]}"
    return f"the new sizes must multiply to {count}" if "?" not in str(count) else "keep the number of elements"


def reshape(fit: Fit, input: Shape, *sizes: Any, shape: Any = None, size: Any = None) -> Shape:
    target = extent(fit, sizes or (shape or size,))
    if (
        input.lead
        and not target.lead
        and any(not isinstance(each, int) and not is_settled(each) for each in target.sizes)
    ):
        input = fit.closed(input) if input.sizes else input
    if input.lead == target.lead:
        new = inferred(fit, input.sizes, target.sizes, input)
    else:
        new = [unknown() if each == -1 else each for each in target.sizes]
    return input._replace(sizes=tuple(new), lead=target.lead, layout=strides.if_contiguous(input))


def view(fit: Fit, input: Shape, *sizes: Any, size: Any = None) -> Shape:
    result = reshape(fit, input, *sizes, size=size)
    strides.check_view(fit, fit.shape(input), result)
    return result


def reshape_as(fit: Fit, input: Shape, other: Shape) -> Shape:
    if input.lead == other.lead:
        inferred(fit, input.sizes, other.sizes, input)
    return input._replace(sizes=other.sizes, lead=other.lead, layout=None)


def flatten(fit: Fit, input: Shape, start_dim: Any = 0, end_dim: Any = -1) -> Shape:
    if start_dim == 0 and end_dim == -1 and (input.lead or not input.sizes):
        return input._replace(sizes=(unknown() if input.lead else 1,), lead=None, layout=None)
    input, (start, end) = positions(fit, input, (start_dim, end_dim))
    sizes, end = input.sizes, len(input.sizes) + end + 1
    return input.arranged(*sizes[:start], product(sizes[start:end]), *sizes[end:], layout=strides.if_contiguous(input))


def ravel(fit: Fit, input: Shape) -> Shape:
    return flatten(fit, input)


def unflatten(fit: Fit, input: Shape, dim: Any, sizes: Any) -> Shape:
    input, position = fit.axis(input, dim)
    parts = extent(fit, (sizes,))
    if parts.lead:
        raise Undecided
    new = inferred(fit, [input.sizes[position]], parts.sizes, Shape((input.sizes[position],)))
    after = input.sizes[len(input.sizes) + position + 1 :]
    return input.arranged(*input.sizes[:position], *new, *after, layout=strides.if_contiguous(input))


def _permuted(input: Shape, sources: Sequence[int]) -> Shape:
    return input.arranged(*(input.sizes[each] for each in sources), layout=strides.permuted(input, sources))


def permute(fit: Fit, input: Shape, *order: Any, dims: Any = None, axes: Any = None) -> Shape:
    order = tuple(listed(order or (dims or axes,)))
    input, sources = positions(fit, fit.ranked(input, len(order)), order)
    if len(set(sources)) < len(sources):
        raise Undecided
    return _permuted(input, sources)


def transpose(fit: Fit, input: Shape, dim0: Any, dim1: Any) -> Shape:
    input, (first, second) = positions(fit, input, (dim0, dim1))
    swapped = {first: second, second: first}
    return _permuted(input, [swapped.get(i, i) for i in range(-len(input.sizes), 0)])


def reverse_axes(fit: Fit, input: Shape) -> Shape:
    return _permuted(input := fit.closed(input), range(-1, -len(input.sizes) - 1, -1))


def transpose_matrix(fit: Fit, input: Shape) -> Shape:
    return reverse_axes(fit, fit.ranked(input, 0, 2))


def transpose_last(fit: Fit, input: Shape) -> Shape:
    return transpose(fit, input, -1, -2)


def transpose_array(fit: Fit, input: Shape, *order: Any, axes: Any = None) -> Shape:
    return permute(fit, input, *order, axes=axes) if order or axes is not None else reverse_axes(fit, input)


def movedim(fit: Fit, input: Shape, source: int, destination: int) -> Shape:
    input, (old, new) = positions(fit, input, (source, destination))
    sources = [i for i in range(-len(input.sizes), 0) if i != old]
    sources.insert(len(input.sizes) + new, old)
    return _permuted(input, sources)


def _inserted(fit: Fit, input: Shape, dim: Any, size: Size) -> Shape:
    input, position = fit.axis(input, dim, added=1)
    at = len(input.sizes) + position + 1
    return input.arranged(*input.sizes[:at], size, *input.sizes[at:], layout=strides.if_contiguous(input))


def unsqueeze(fit: Fit, input: Shape, dim: Any) -> Shape:
    return _inserted(fit, input, dim, 1)


def squeeze(fit: Fit, input: Shape, dim: Any = None) -> Shape | list[Shape]:
    """A list has the shapes that the result may have."""
    if dim is None and not all(isinstance(each, int) for each in (input.rank, *input.sizes)):
        last = [each for each in input.sizes if each != 1][-1:]
        return any_shape(*last) if all(isinstance(each, int) for each in last) else any_shape()
    input, named = positions(fit, input, tuple(range(len(input.sizes))) if dim is None else dim)
    ones = [each for each in named if input.sizes[each] == 1]
    unsure = [each for each in named if not isinstance(input.sizes[each], int)]
    if len(unsure) > 1:
        raise Undecided
    result = input.without(*ones)._replace(layout=strides.if_contiguous(input))
    return [result, input.without(*ones, *unsure)] if unsure else result


def expand(fit: Fit, input: Shape, *sizes: Any, size: Any = None) -> Shape:
    return _expanded(fit, input, extent(fit, sizes or (size,)))


def expand_as(fit: Fit, input: Shape, other: Shape) -> Shape:
    check_alignment(fit, input, other)
    return _expanded(fit, input, other)


def _expanded(fit: Fit, input: Shape, target: Shape) -> Shape:
    sizes = list(target.sizes)
    needed = len(sizes) - sizes.index(-1) if -1 in sizes else 0
    input = fit.trailing(input, needed) if target.lead else fit.ranked(input, needed, len(sizes))
    for i in range(-min(len(sizes), len(input.sizes)), 0):
        old = input.sizes[i]
        if sizes[i] == -1:
            sizes[i] = old
        elif old != 1 and old != sizes[i] and isinstance(old - sizes[i], int):
            message = f"{{operation}} can't grow {input} to {target}: only an axis of size 1 grows"
            raise Misfit("operands", message, "keep a reduced axis with `keepdim=True`, or add one", old, sizes[i])
    return input._replace(sizes=tuple(sizes), lead=target.lead, layout=None)


def repeat(fit: Fit, input: Shape, *sizes: Any) -> Shape:
    times = extent(fit, sizes)
    if times.lead:
        raise Undecided
    input = fit.ranked(input, 0, len(times.sizes))
    old = [*(unknown() if input.lead else 1 for _ in times.sizes), *input.sizes][len(input.sizes) :]
    return input._replace(sizes=tuple(map(product, zip(old, times.sizes, strict=True))), lead=None, layout=None)


def repeat_interleave(fit: Fit, input: Shape, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Shape:
    input, position = fit.axis(flatten(fit, input), -1) if dim is None else fit.axis(input, dim)
    return input.with_size(
        position, input.sizes[position] * repeats if isinstance(repeats, int | Polynomial) else unknown()
    )


def _agreeing(fit: Fit, tensors: Shapes, count: int, but: int | None = None) -> list[Shape]:
    """With the last `count` axes spelled out, and all axes of one size, `but` for one."""
    first = next((each for each in tensors if each.rank is not None), max(tensors, key=lambda each: len(each.sizes)))
    first, found = fit.trailing(first, count), []
    for each in tensors:
        each = fit.trailing(each, len(first.sizes)) if first.lead else fit.ranked(each, len(first.sizes))
        for i in range(-len(first.sizes), 0):
            if i != but and not fit.equal(each.sizes[i], first.sizes[i]):
                message = f"{{operation}} can't join {first} and {each}: {first.sizes[i]} meets {each.sizes[i]}"
                advice = "make the sizes agree" + ", or join along that axis" * (but is not None)
                raise Misfit("operands", message, advice, each.sizes[i], first.sizes[i])
        found.append(each)
    return [fit.shape(each) for each in (first, *found)]


def cat(fit: Fit, tensors: Shapes, dim: int = 0) -> Shape:
    parts = [each for each in tensors if each.sizes != (0,)]  # torch passes over an empty vector
    if not parts:
        raise Undecided
    is_open = all(each.lead for each in parts)
    widest = max(parts, key=lambda each: (each.rank is not None, len(each.sizes)))
    if dim == 0 and is_open and len(widest.sizes) > 1:
        return any_shape(*widest.sizes[1:])
    _, position = fit.axis(widest, dim)
    first, *parts = _agreeing(fit, [fit.shape(each) for each in parts], -position, position)
    total = unknown() if isinstance(tensors, Some) else sum(each.sizes[position] for each in parts)
    return first.computed(*first.with_size(position, total).sizes)


def stack(fit: Fit, tensors: Shapes, dim: int = 0) -> Shape:
    if not tensors:
        raise Undecided
    first = _agreeing(fit, tensors, 0)[0]
    if first.lead and dim == 0:
        return any_shape(*first.sizes)
    return _inserted(fit, first.computed(*first.sizes), dim, unknown() if isinstance(tensors, Some) else len(tensors))


def _pieces(input: Shape, position: int, sizes: Sequence[Size]) -> tuple[Shape, ...]:
    return tuple(input.with_size(position, each) for each in sizes)


def _cut_into(input: Shape, position: int, length: Size) -> tuple[Shape, ...]:
    count = quotient(size := input.sizes[position], length)
    if isinstance(size, int) and isinstance(length, int) and 0 < size <= length * _MAX_PIECES:
        return _pieces(input, position, [min(length, size - start) for start in range(0, size, length)])
    if isinstance(count, int) and 0 < count <= _MAX_PIECES:
        return _pieces(input, position, [length] * count)
    return Some(_pieces(input, position, [unknown()]))


def chunk(fit: Fit, input: Shape, chunks: Size, dim: Any = 0) -> tuple[Shape, ...]:
    input, position = fit.axis(input, dim)
    if not isinstance(chunks, int) or not 0 < chunks <= _MAX_PIECES:
        return Some(_pieces(input, position, [unknown()]))
    size = input.sizes[position]
    if isinstance(size, int):
        return _cut_into(input, position, -(-size // chunks))
    is_even = floor_quotient(size, chunks) == floor_quotient(size + (chunks - 1), chunks)
    return _pieces(input, position, [floor_quotient(size, chunks) if is_even else unknown() for _ in range(chunks)])


def split(fit: Fit, input: Shape, split_size: Any, dim: Any = 0) -> tuple[Shape, ...]:
    input, position = fit.axis(input, dim)
    if type(split_size) is not tuple:
        return _cut_into(input, position, as_size(split_size))
    sizes = [as_size(each) for each in split_size]
    if not fit.equal(input.sizes[position], total := sum(sizes)):
        message = f"{{operation}} cuts {input.sizes[position]} of {input} into parts that add up to {total}"
        raise Misfit("view", message, f"the parts must add up to {input.sizes[position]}", input.sizes[position], total)
    return _pieces(input, position, sizes)


def sections(fit: Fit, input: Shape, indices_or_sections: Any, dim: Any = 0) -> Some:
    return Some(_pieces(*fit.axis(input, dim), [unknown()]))


def unbind(fit: Fit, input: Shape, dim: Any = 0) -> tuple[Shape, ...]:
    input, position = fit.axis(input, dim)
    count = input.sizes[position]
    is_short = isinstance(count, int) and count <= _MAX_PIECES
    return (
        (input.without(position),) * count if is_short and isinstance(count, int) else Some([input.without(position)])
    )


def narrow(fit: Fit, input: Shape, dim: Any, start: Any, length: Size) -> Shape:
    input, position = fit.axis(input, dim)
    return input.with_size(position, length)


def unfold(fit: Fit, input: Shape, dimension: Any, size: Size, step: Size) -> Shape:
    input, position = fit.axis(input, dimension)
    windows = input.with_size(position, floor_quotient(input.sizes[position] - size, step) + 1)
    return windows.arranged(*windows.sizes, size)


def pad(fit: Fit, input: Shape, pad: Any, mode: Any = None, value: Any = None) -> Shape:
    if type(pad) is not tuple or len(pad) % 2:
        raise Undecided
    amounts = [as_size(each) for each in pad]
    sizes = list((input := fit.trailing(input, len(pad) // 2)).sizes)
    for i in range(len(pad) // 2):
        added = amounts[2 * i] + amounts[2 * i + 1]  # an unknown amount may be negative
        sizes[-1 - i] = sizes[-1 - i] + added if is_settled(added) else unknown()
    return input.computed(*sizes)


def as_real(fit: Fit, input: Shape) -> Shape:
    return input.computed(*input.sizes, 2)


def as_complex(fit: Fit, input: Shape) -> Shape:
    return fit.trailing(input, 1).without(-1)


def flatten_samples(fit: Fit, input: Shape, start_dim: Any = 1, end_dim: Any = -1) -> Shape:
    return flatten(fit, input, start_dim, end_dim)
