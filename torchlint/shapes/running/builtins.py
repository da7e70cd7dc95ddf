"""The builtins that compute numbers, or that count."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from torchlint.flow.arguments import Call
from torchlint.flow.execution.builtins import BUILTIN_MODELS
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes import sizes
from torchlint.shapes.knowledge import is_building, knowledge, new_fit
from torchlint.shapes.running.forgetting import PlainInstance, forget_contents, forget_models_in_sight
from torchlint.shapes.running.syntax import operate
from torchlint.shapes.values.containers import ModuleList
from torchlint.shapes.values.data import Dataset, Loader, length_of_dataset
from torchlint.shapes.values.extents import Extent
from torchlint.shapes.values.lists import Listing, Run, as_listing, entries_of
from torchlint.shapes.values.methods import length_of, rank_of
from torchlint.shapes.values.modules import Module, Part
from torchlint.shapes.values.numbers import Number, Setting, as_value, count_of, is_scalar, may_be_a_number, size_of
from torchlint.shapes.values.tensors import IS_TENSOR, Shaped, shaped

_MAX_UNROLLED = 64

Model = Callable[[Machine, Call], Value]


def _range(m: Machine, call: Call) -> Value:
    given = call.positional if len(call.positional) > 1 else [Const(0), *call.positional]
    if len(given) not in (2, 3) or call.unseen_positional or not all(map(may_be_a_number, given)):
        return Seq(m, "range", [Number(sizes.unknown())], exact=False)
    start, stop, step = (new_fit(m).size(size_of(m, each)) for each in (*given, Const(1))[:3])
    settings = [each for value in given for each in options(value)]
    length = count_of(m, (stop - start) * step, settings) if step in (1, -1) else None
    if isinstance(distance := stop - start, int) and isinstance(step, int) and step:
        length = len(range(0, distance, step))
    if length is None or length > _MAX_UNROLLED:
        return Run(m, [as_value(start)])
    return Seq(m, "tuple", [as_value(new_fit(m).size(start + i * step)) for i in range(length)])


def _batches(m: Machine, value: Value) -> Value:
    return value.batches(m) if isinstance(value := m.narrow(value), Loader) else value


def _enumerate(m: Machine, call: Call) -> Value:
    iterable, start = (
        _batches(m, call.argument(0, "iterable", UNKNOWN)),
        m.constant(call.argument(1, "start", Const(0))),
    )
    items, exact = elements_of(m, iterable)
    counted = len(items) if exact else int(isinstance(iterable, Run) and bool(items))
    counts = [
        Const(start + i) if i < counted and isinstance(start, int) else Number(sizes.unknown())
        for i in range(len(items) or 1)
    ]
    pairs = [Seq(m, "tuple", pair) for pair in zip(counts, items or [UNKNOWN] * (not exact), strict=False)]
    return Run(m, pairs) if isinstance(iterable, Run) else Seq(m, "tuple", pairs, exact)


def _first_batch(m: Machine, call: Call) -> Value:
    iterable = _batches(m, call.argument(0))
    return (
        Run(m, iterable.elements(m).items[:1])
        if isinstance(iterable, Run)
        else BUILTIN_MODELS["builtins.iter"](m, call)
    )


def _next(m: Machine, call: Call) -> Value:
    iterator = m.narrow(call.argument(0))
    return (iterator.elements(m).items or [UNKNOWN])[0] if isinstance(iterator, Run) else UNKNOWN


def _reversed(m: Machine, call: Call) -> Value:
    items, exact = elements_of(m, call.argument(0))
    return Seq(m, "tuple", items[::-1], exact)


def _collect(kind: str, m: Machine, call: Call) -> Value:
    given = m.narrow(call.argument(0))
    if isinstance(given, Extent) and not given.elements(m).exact:
        return given if kind == "tuple" else UNKNOWN
    match given.elements(m) if isinstance(given, Seq) else None:
        case [Part() as part], False if type(part) is Part:
            return part
    if kind == "list" and isinstance(given, Listing):
        copy = Listing(m, "list", [])
        copy.add(m, entries_of(m, given), given.elements(m))
        return copy
    return as_listing(m, BUILTIN_MODELS[f"builtins.{kind}"](m, call))


def _len(m: Machine, call: Call) -> Value:
    def count(value: Value) -> Value:
        if isinstance(value, Shaped) or IS_TENSOR.holds(value):
            return length_of(m, shaped(value))
        if isinstance(value, Extent):
            return rank_of(m, value.tensor)
        if isinstance(value, Dataset | PlainInstance) and is_scalar(length := length_of_dataset(m, value, call.site)):
            return length
        is_a_list = isinstance(value, Seq | ModuleList | Dict) or (isinstance(value, Setting) and value.length)
        if is_a_list and (elements := value.elements(m)).exact:
            return Const(len(elements.items), call.site)
        if isinstance(value, Setting) and is_building(m) and (elements := value.elements(m)).exact:
            return Const(len(elements.items))
        return Number(size_of(m, UNKNOWN))

    return m.replace(m.narrow(call.argument(0)), count)


def _function(name: str, function: Callable[..., Any], m: Machine, call: Call) -> Value:
    """Of numbers."""
    given: Sequence[Value] = [m.narrow(each) for each in call.positional]
    if name in ("min", "max") and len(given) == 1:
        given, exact = elements_of(m, given[0])
        given = given if exact else ()
    if not given or call.keywords or call.unseen_positional or not all(map(may_be_a_number, given)):
        return Number(size_of(m, UNKNOWN)) if name == "int" else UNKNOWN
    if name == "round" and len(given) > 1:
        return UNKNOWN  # no size, and slow for many digits
    if all(isinstance(each, Const) for each in given):
        with suppress(ArithmeticError, TypeError, ValueError):
            constants = [m.constant(each) for each in given]
            return Const(function(constants) if name in ("min", "max") else function(*constants), call.site)
        return UNKNOWN
    operands = [size_of(m, each, call.site_of(i)) for i, each in enumerate(given)]
    if name == "int" and isinstance(given[0], Setting):
        return Number(operands[0])
    is_pairwise = name in ("min", "max")
    result = reduce(partial(sizes.applied, name), operands) if is_pairwise else sizes.applied(name, *operands)
    return as_value(result, is_scalar=name not in ("min", "max", "abs", "pow") or all(map(is_scalar, given)))


def _fold(operator: str, start: int, m: Machine, call: Call) -> Value:
    items, exact = elements_of(m, call.argument(0))
    if not exact or len(call.values()) > 1:
        return UNKNOWN
    return reduce(lambda total, item: operate(m, total, operator, item, call.site), items or [Const(start)])


def _setattr(m: Machine, call: Call) -> Value:
    if not isinstance(m.constant(call.argument(1)), str):
        puts_in_a_layer = any(isinstance(each, Module) for each in options(call.argument(2)))
        for owner in options(call.argument(0)):
            if not (isinstance(owner, Module) and is_building(m)):
                forget_contents(m, owner)
            if not isinstance(owner, Module | Instance | Class):
                owner.set_attribute(m, "?", UNKNOWN)
            if puts_in_a_layer and (owner is UNKNOWN or type(owner) is Symbol):
                forget_models_in_sight(m)
    return BUILTIN_MODELS["builtins.setattr"](m, call)


def _getattr(m: Machine, call: Call) -> Value:
    owner = m.narrow(call.argument(0))
    if not isinstance(m.constant(call.argument(1)), str):
        if isinstance(owner, Module):
            return owner.inherited_method(m, "get_submodule", call)
        if isinstance(owner, PlainInstance) and getattr(call.site.parent.node, "func", None) is call.site.node:
            forget_contents(m, owner)  # any of its methods runs
    return BUILTIN_MODELS["builtins.getattr"](m, call)


def _zip(m: Machine, call: Call) -> Value:
    """Samples of two lists needn't belong together, and one of them may be shorter."""
    if all(elements_of(m, each).exact for each in call.positional) or knowledge(m).module_calls:
        return BUILTIN_MODELS["builtins.zip"](m, call)
    return Seq(m, "iterator", [], exact=False)


_NUMERIC: dict[str, Callable[..., Any]] = {
    **{f"builtins.{each.__name__}": each for each in (int, round, abs, min, max)},
    **{f"math.{each.__name__}": each for each in (math.ceil, math.floor, math.sqrt, math.log2, math.log)},
}

MODELS: dict[str, Model] = {
    **BUILTIN_MODELS,
    **{name: partial(_function, name.partition(".")[2], each) for name, each in _NUMERIC.items()},
    **{f"builtins.{kind}": partial(_collect, kind) for kind in ("list", "tuple")},
    **dict.fromkeys(["math.prod", "numpy.prod"], partial(_fold, "*", 1)),
    "builtins.sum": partial(_fold, "+", 0),
    "builtins.range": _range,
    "builtins.enumerate": _enumerate,
    "builtins.iter": _first_batch,
    "builtins.next": _next,
    "builtins.reversed": _reversed,
    "builtins.len": _len,
    "builtins.zip": _zip,
    "builtins.setattr": _setattr,
    "builtins.getattr": _getattr,
}
