"""Reads a call's arguments for a shape rule, by the annotations of the rule's parameters.

`Shape` takes a tensor, `Shapes` a list of them, `Size` a number, `int` a constant and `bool` a flag. With `Any`, a
constant is itself, a list is a tuple, and what isn't known is an `Opaque`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Choice, Const, Value, options
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.fitting import Undecided
from torchlint.shapes.operations.reading import Some
from torchlint.shapes.shape import any_shape
from torchlint.shapes.sizes import Size, unknown
from torchlint.shapes.values.extents import Extent
from torchlint.shapes.values.numbers import IS_SCALAR, Number, Setting, is_scalar, may_be_a_number, size_of
from torchlint.shapes.values.tensors import IS_TENSOR, Case, Shaped, shaped

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "split_size_or_sections": "split_size"}
_NO_MATTER = frozenset("device dtype generator inplace layout non_blocking pin_memory requires_grad".split())
_MAX_DEPTH = 4


class Split(Exception):
    """An argument has alternatives, which are tried one by one."""

    def __init__(self, choice: Value) -> None:
        self.choice = choice


class Unsure(NamedTuple):
    """Stands for an `Opaque`, as a `Shaped` does for a `Shape`."""

    size: Size
    tensor: Shaped


class ValuedSlice(Slice):
    __slots__ = ("values",)

    def __init__(self, m: Machine, values: Sequence[Value | None]) -> None:
        super().__init__([each and m.constant(each) for each in values])
        self.values = values


class _Signature(NamedTuple):
    positional: list[str]
    named: dict[str, str]  # all that take a keyword, with their annotations
    required: set[str]
    takes_more: bool
    takes_any_keyword: bool


_signatures: dict[int, _Signature] = {}


def signature_of(rule: Callable[..., Any], skipped: int) -> _Signature:
    """Kept by its code, since a layer's `forward` is a new closure each time."""
    if (key := id(rule.__code__)) not in _signatures:  # hashing code takes as long as it is
        parameters = list(inspect.signature(rule).parameters.values())[skipped:]
        kinds = {each.kind for each in parameters}
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        _signatures[key] = _Signature(
            [each.name for each in named if each.kind is each.POSITIONAL_OR_KEYWORD],
            {each.name: each.annotation for each in named},
            {each.name for each in named if each.default is each.empty},
            inspect.Parameter.VAR_POSITIONAL in kinds,
            inspect.Parameter.VAR_KEYWORD in kinds,
        )
    return _signatures[key]


def _site(call: Call, value: Value, position: int | None, keyword: str | None) -> Site | None:
    """Only an unknown needs it, for its name."""
    return call.site_of(position, keyword) if type(value) in (Symbol, Choice) else None


class Reader:
    def __init__(self, m: Machine, may_split: bool) -> None:
        self.m = m
        self.may_split = may_split
        self.tensors: list[Shaped] = []

    def arguments(self, rule: Callable[..., Any], skipped: int, call: Call) -> tuple[list[Any], dict[str, Any]]:
        """`skipped` counts the rule's parameters that the call doesn't fill."""
        signature = signature_of(rule, skipped)
        if len(call.positional) > len(signature.positional) and not signature.takes_more:
            raise Undecided
        given = []
        for i, value in enumerate(call.positional):
            kind = signature.named[signature.positional[i]] if i < len(signature.positional) else "Any"
            given.append(self.read(value, kind, _site(call, value, i, None)))
        if call.unseen_positional:
            first, *rest = map(self.m.narrow, call.unseen_positional)
            if not isinstance(first, Extent) or len(given) != len(signature.positional) or not signature.takes_more:
                raise Undecided
            given += [*first.listed(self.m), *map(self.plain, rest)]
        open_names = list(signature.named)[min(len(given), len(signature.positional)) :]
        keywords = {}
        for written, value in call.keywords.items():
            name = written if written in signature.named else _SYNONYMS.get(written, written)
            if name in open_names:
                keywords[name] = self.read(value, signature.named[name], _site(call, value, None, written))
            elif name == "out" or name in signature.named or not (signature.takes_any_keyword or name in _NO_MATTER):
                raise Undecided
            elif name not in _NO_MATTER:
                keywords[name] = self.plain(value)
        for name in open_names:
            if name in keywords:
                continue
            if call.unseen_keywords:
                keywords[name] = self.read(UNKNOWN, signature.named[name], None)
            elif name in signature.required:
                raise Undecided
        return given, keywords

    def read(self, value: Value, kind: str, site: Site | None) -> Any:
        m, value = self.m, self.m.narrow(value)
        if ABSENT in options(value):
            value = UNKNOWN
        if kind == "Size":
            return size_of(m, value, site) if may_be_a_number(value) else unknown()
        if kind == "Shape":
            return self._tensor(value, is_required=True)
        if kind == "Shapes":
            return self._tensors(self._single(value))
        if kind == "bool":
            if value is UNKNOWN:
                raise Undecided
            value = m.narrow(m.boolean(m.truth(value)))
        found = self.plain(value, site)
        if kind in ("int", "bool") and not isinstance(found, int):
            raise Undecided
        return found

    def _single(self, value: Value) -> Value:
        if isinstance(value, Choice) and self.may_split:
            raise Split(value)
        return UNKNOWN if isinstance(value, Choice) else value

    def _tensor(self, value: Value, is_required: bool) -> Shaped:
        value = self._single(self.m.narrow(value))
        if not isinstance(value, (Shaped, Symbol)) and value is not UNKNOWN:
            raise Undecided
        if is_required and isinstance(value, Symbol):
            IS_TENSOR.learn(value)
        self.tensors.append(found := shaped(value))
        return found

    def _tensors(self, value: Value) -> Sequence[Shaped]:
        items, exact = value.elements(self.m) if isinstance(value, Seq) else ((), False)
        if exact:
            return tuple(self._tensor(each, is_required=True) for each in items)
        samples = [each for each in map(self.m.narrow, items) if isinstance(each, Shaped)][:1]
        return Some(self._tensor(each, is_required=True) for each in samples)

    def plain(self, value: Value, site: Site | None = None, depth: int = 0) -> Any:
        m, value = self.m, self.m.narrow(value)
        if isinstance(value, Choice):
            is_mixed = is_scalar(value) and not all(isinstance(each, Const) for each in options(value))
            if may_be_a_number(value) and (is_mixed or (is_scalar(value) and not self.may_split)):
                return size_of(m, value, site)
            value = self._single(value)
        if isinstance(value, Const):
            return value.value
        if isinstance(value, Shaped) or IS_TENSOR.holds(value):
            return self._tensor(value, is_required=False)
        if isinstance(value, Extent):
            return tuple(value.listed(m))
        if isinstance(value, ValuedSlice):
            return slice(*(each and self._bound(each) for each in value.values))
        if isinstance(value, Seq) and depth < _MAX_DEPTH and (elements := value.elements(m)).exact:
            return tuple(self.plain(each, None, depth + 1) for each in elements.items)
        if isinstance(value, Symbol) and is_scalar(value):
            return size_of(m, value, site)
        if not isinstance(value, Symbol):
            return Unsure(unknown(), Shaped([Case(any_shape())]))
        return Unsure(size_of(m, value, site), shaped(value))

    def _bound(self, value: Value) -> Any:
        value = self.m.narrow(value)
        if isinstance(value, Const):
            return value.value
        is_sure = isinstance(value, Number | Setting) or IS_SCALAR.holds(value)
        return size_of(self.m, value) if is_sure else NotImplemented  # it may be None, or negative
