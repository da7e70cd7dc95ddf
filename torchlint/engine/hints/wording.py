"""A short text for what several shapes agree on, in names that mean something where it is shown."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import dropwhile

from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import Size, is_batch, variables
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source

_MAX_CHARACTERS = 36
_WORD = re.compile(r"[^\W\d_](?:\w*[^\W_])?")  # a size that is unpacked into `B_` is called `B`
_ATTRIBUTE = re.compile(r"(?:[^\W\d]\w*\.)+(\w+)\b(?![.(\[])")


def common_shape(shapes: Sequence[Shape], source: Source, at: tree.Node) -> str:
    """Empty if it would say nothing. Sizes are compared as text, since each run has its own unknowns."""
    definitions = [each for each in source.ancestors(at) if isinstance(each, tree.FunctionDef | tree.ClassDef)]
    words = _words_of(source, definitions[-1] if definitions else source.module)
    from_the_right = zip(*(reversed(each.sizes) for each in shapes), strict=False)
    axes = [{_written(size, words) for size in sizes} for sizes in from_the_right]
    sizes = _shortened([each.pop() if len(each) == 1 else "?" for each in reversed(axes)])
    has_a_rank = all(each.rank == len(sizes) for each in shapes)
    if set(sizes) <= {"?"} and (sizes or not has_a_rank):
        return ""
    if not has_a_rank:
        return f"(..., {', '.join(dropwhile('?'.__eq__, sizes))})"
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


@per_source
def _words_of(source: Source, scope: tree.Node) -> set[str]:
    parts = [scope]
    if isinstance(scope, tree.Module):
        parts = [each for each in scope.body if not isinstance(each, tree.FunctionDef | tree.ClassDef)]
    return {word for each in parts for word in _WORD.findall(source.document.text, each.start, each.end)}


def _written(size: Size, words: Collection[str]) -> str:
    if is_batch(size):
        return "batch"  # and no number, since the last one may be smaller
    is_local = all(word in words for each in variables(size) for word in _WORD.findall(each.name))
    return str(size) if is_local else "?"


def _shortened(sizes: list[str]) -> list[str]:
    """`config.width` becomes `width`, unless another size has that name. Then the longest go, until the rest fit."""
    text = ", ".join(sizes)
    attributes = {each[0]: each[1] for each in _ATTRIBUTE.finditer(text)}
    names = [*attributes.values(), *set(re.findall(r"\w+", _ATTRIBUTE.sub("", text)))]
    sizes = [_ATTRIBUTE.sub(lambda each: each[1] if names.count(each[1]) == 1 else each[0], size) for size in sizes]
    for index in sorted(range(len(sizes)), key=lambda index: -len(sizes[index])):
        if len(", ".join(sizes)) > _MAX_CHARACTERS and not sizes[index].isdigit():
            sizes[index] = "?"
    return sizes
