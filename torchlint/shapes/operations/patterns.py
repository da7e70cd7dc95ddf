"""Operations that a string describes: einsum, and those of einops."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.arithmetic import broadcast, broadcast_size
from torchlint.shapes.operations.reading import as_shape, as_size
from torchlint.shapes.operations.reshaping import inferred
from torchlint.shapes.shape import Shape, any_shape
from torchlint.shapes.sizes import Size, product, unknown

_REST = "..."


def _matched(fit: Fit, shape: Shape, labels: Sequence[object]) -> tuple[list[Size], Shape]:
    """The size for each label that isn't `...`, and the axes which that stands for."""
    if _REST not in labels:
        return list(fit.ranked(shape, len(labels)).sizes), Shape()
    shape, before = fit.trailing(shape, len(labels) - 1), labels.index(_REST)
    shape = fit.closed(shape) if before else shape
    end = len(shape.sizes) - (len(labels) - before - 1)
    return [*shape.sizes[:before], *shape.sizes[end:]], shape.computed(*shape.sizes[before:end])


def _assembled(sizes: Sequence[Size | str], rest: Shape) -> Shape:
    at = sizes.index(_REST) if _REST in sizes else None
    known = [each for each in sizes if not isinstance(each, str)]
    if at is None:
        return Shape(tuple(known))
    if rest.lead and at:
        return any_shape(*rest.sizes, *known[at:])
    return rest.computed(*known[:at], *rest.sizes, *known[at:])


def _contraction(fit: Fit, inputs: Sequence[list[str]], output: list[str], operands: Sequence[Any]) -> Shape:
    if len(inputs) != len(operands):
        raise Undecided
    sizes: dict[str, Size] = {}
    rest = Shape()
    for labels, operand in zip(inputs, operands, strict=True):
        found, others = _matched(fit, as_shape(operand), labels)
        rest = broadcast(rest, others)
        for label, size in zip((each for each in labels if each != _REST), found, strict=True):
            if (both := broadcast_size(sizes.get(label, 1), size)) is None:
                message = f"{{operation}} gets both {sizes[label]} and {size} for `{label}`"
                raise Misfit("operands", message, "give each label one size", size, sizes[label])
            sizes[label] = both
    if not set(output) <= {*sizes, _REST}:
        raise Undecided
    return _assembled([sizes.get(each, each) for each in output], rest)


def einsum(fit: Fit, equation: Any, *operands: Any) -> Shape:
    if not isinstance(equation, str) or "->" not in equation:
        raise Undecided
    *inputs, output = (re.findall(r"\.\.\.|[^\s.]", each) for each in re.split(",|->", equation))
    return _contraction(fit, inputs, output, operands[0] if operands and type(operands[0]) is tuple else operands)


def named_einsum(fit: Fit, *arguments: Any) -> Shape:
    if not arguments or not isinstance(pattern := arguments[-1], str) or pattern.count("->") != 1:
        raise Undecided
    *inputs, output = (each.split() for each in re.split(",|->", pattern))
    return _contraction(fit, inputs, output, arguments[:-1])


def _groups(side: str) -> list[list[str]]:
    return [each.strip("()").split() for each in re.findall(r"\([^()]*\)|[^\s()]+", side)]


def rearrange(fit: Fit, tensor: Shape, pattern: Any, reduction: Any = None, **lengths: Any) -> Shape:
    if not isinstance(pattern, str) or pattern.count("->") != 1:
        raise Undecided
    left, right = map(_groups, pattern.split("->"))
    if any(_REST in group and len(group) > 1 for group in left):
        raise Undecided
    sizes: dict[str, Size] = {name: as_size(each) for name, each in lengths.items()}
    sizes.update((name, int(name)) for group in (*left, *right) for name in group if name.isdecimal())
    found, rest = _matched(fit, tensor, [_REST if group == [_REST] else group for group in left])
    for group, size in zip((each for each in left if each != [_REST]), found, strict=True):
        if sum(name not in sizes for name in group) > 1:
            sizes.update((name, unknown()) for name in group if name not in sizes)
        parts = inferred(fit, [size], [sizes.get(name, -1) for name in group], Shape((size,)))
        sizes.update(zip(group, parts, strict=True))
    sizes[_REST] = unknown() if rest.lead else product(rest.sizes)
    is_bare = not re.search(r"\([^)]*\.\.\.", pattern)
    merged = [
        _REST if group == [_REST] and is_bare else product(sizes.get(e, unknown()) for e in group) for group in right
    ]
    return _assembled(merged, rest)
