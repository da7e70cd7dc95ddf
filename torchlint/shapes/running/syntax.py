"""The expressions and statements that this run treats in its own way."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torchlint.flow.events import Site
from torchlint.flow.execution import control, expressions, statements
from torchlint.flow.execution.targets import assign
from torchlint.flow.imports.modules import is_code
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Choice, Const, Value, options
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.external import External
from torchlint.library.core.specs import spec_of
from torchlint.shapes.knowledge import new_fit
from torchlint.shapes.running import loops
from torchlint.shapes.values.arguments import ValuedSlice
from torchlint.shapes.values.containers import ModuleList
from torchlint.shapes.values.data import sample_of
from torchlint.shapes.values.extents import Extent
from torchlint.shapes.values.lists import Listing, as_listing, entries_of
from torchlint.shapes.values.modules import Layer
from torchlint.shapes.values.numbers import Number, Setting, computed, count_of, may_be_a_number, size_of
from torchlint.shapes.values.tensors import IS_TENSOR
from torchlint.source import tree

_MAX_REPEATS = 64
AN_ACTIVATION, _A_CLASS_OF_ACTIVATIONS = External("torch.nn.functional.gelu"), External("torch.nn.GELU")


def _is_arithmetic(value: Value) -> bool:
    if type(value) is Choice:
        return all(map(_is_arithmetic, options(value)))
    return may_be_a_number(value) and not IS_TENSOR.holds(value) and not isinstance(value, Extent)


def operate(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    left, right = m.narrow(left), m.narrow(right)
    if operator != "@" and _is_arithmetic(left) and _is_arithmetic(right):
        return computed(m, left, operator, right, site)
    if isinstance(left, Choice) or isinstance(right, Choice):
        if _is_arithmetic(left) or _is_arithmetic(right) or len([*options(left), *options(right)]) <= 6:
            return m.each(
                left, lambda first: m.each(m.narrow(right), partial(_of_single_values, m, first, operator, site))
            )
        return UNKNOWN
    return _of_single_values(m, left, operator, site, right)


def _of_single_values(m: Machine, left: Value, operator: str, site: Site, right: Value) -> Value:
    if operator != "@" and _is_arithmetic(left) and _is_arithmetic(right):
        return computed(m, left, operator, right, site)
    if operator == "*" and (isinstance(left, Seq) or isinstance(right, Seq)):
        sequence, times = (left, right) if isinstance(left, Seq) else (right, left)
        count = count_of(m, size_of(m, times), [times]) if _is_arithmetic(times) else None
        items, exact = sequence.elements(m)
        if isinstance(sequence, Seq) and exact and count is not None and len(items) * count <= _MAX_REPEATS:
            return as_listing(m, Seq(m, sequence.kind, [*items] * count))
    if operator == "+" and isinstance(left, Listing) and isinstance(right, Seq):
        total = Listing(m, "list", [])
        for each in (left, right):
            total.add(m, entries_of(m, each), each.elements(m))
        return total
    if isinstance(left, Seq) and isinstance(right, Extent):
        return right.operate(m, operator, left, site, True) or UNKNOWN
    return as_listing(m, expressions.operate(m, left, operator, right, site))


def _binary(m: Machine, node: tree.Binary) -> Value:
    return operate(m, m.evaluate(node.left), node.operator, m.evaluate(node.right), m.site(node))


def _unary(m: Machine, node: tree.Unary) -> Value:
    if node.operator != "-":
        return expressions.EVALUATORS[tree.Unary](m, node)
    return operate(m, m.evaluate(node.operand), "*", Const(-1), m.site(node))


def _augmented_assign(m: Machine, node: tree.AugAssign) -> None:
    old, value = m.narrow(m.evaluate(node.target)), m.evaluate(node.value)
    if node.operator == "+" and isinstance(old, ModuleList):
        old.add_all(m, value)
    elif node.operator == "+" and isinstance(old, Listing):
        old.add(m, entries_of(m, value), elements_of(m, value))
    else:
        m.escape(*(each for each in options(old) if isinstance(each, Seq | Dict)))
        assign(m, node.target, operate(m, old, node.operator, value, m.site(node)))


def _display(m: Machine, node: tree.Display) -> Value:
    """One that starts with another shape: `(*x.shape[:-1], heads, -1)`, or `b, n, device = *x.shape, x.device`."""
    match [each for each in node.items if isinstance(each, tree.Starred)]:
        case [first] if first is node.items[0]:
            start, others = m.narrow(m.evaluate(first.value)), [m.evaluate(each) for each in node.items[1:]]
        case _:
            return as_listing(m, expressions.EVALUATORS[tree.Display](m, node))
    if (count := expressions.implied_length(m, node)) is not None:
        start = m.replace(start, lambda each: each.unpacked(m, count, None))
    elif isinstance(start, Extent) and not start.elements(m).exact:
        return start.extended(m, others)
    items, exact = elements_of(m, start)
    if count is not None and not exact:
        items, exact = [UNKNOWN] * count, True
    return as_listing(m, Seq(m, node.kind, [*(items or [UNKNOWN] * (not exact)), *others], exact))


def _comprehension(m: Machine, node: tree.Comprehension) -> Value:
    found = expressions.comprehension(m, node, loops.iterate)
    if isinstance(found, Seq):
        found.is_comprehended = False  # one sample doesn't have the sizes of another
    return as_listing(m, found)


def _slice(m: Machine, node: tree.Slice) -> Value:
    return ValuedSlice(
        m, [_settled(m, m.evaluate(each)) if each else None for each in (node.lower, node.upper, node.step)]
    )


def _settled(m: Machine, value: Value) -> Value:
    """A constant, if the number has become known."""
    if isinstance(value, Number | Setting) and isinstance(size := new_fit(m).size(size_of(m, value)), int):
        return Const(size)
    return value


def _subscript(m: Machine, node: tree.Subscript) -> Value:
    container, key = m.evaluate(node.value), _settled(m, m.evaluate(node.index))
    if isinstance(container, External) and spec_of(container.name).sizes == ("activations",):
        return AN_ACTIVATION
    if sample := sample_of(m, m.narrow(container), key):
        return sample
    if any(isinstance(each, Dict) for each in options(container)):
        return m.each(container, lambda table: m.each(key, lambda each: _entry(m, table, each, m.site(node))))
    return as_listing(m, m.item(container, key, m.site(node)))


def _entry(m: Machine, table: Value, key: Value, site: Site) -> Value:
    """No entry is likelier than another, but in a table of activations any will do."""
    if not isinstance(table, Dict) or isinstance(key, Const):
        return m.item(table, key, site)
    kinds = {_kind_of_activation(each) for each in table.entries.values()}
    return kinds.pop() or UNKNOWN if len(kinds) == 1 and not table.is_open else m.item(table, UNKNOWN, site)


def _kind_of_activation(value: Value) -> Value | None:
    spec = value.spec if isinstance(value, Layer) else spec_of(value.name) if isinstance(value, External) else None
    if spec is None or spec.sizes not in (("same",), ("elementwise",), ("identity",)) or getattr(value, "cls", None):
        return None
    return _A_CLASS_OF_ACTIVATIONS if isinstance(value, External) and spec.short_name[0].isupper() else AN_ACTIVATION


def _import_from(m: Machine, node: tree.ImportFrom) -> None:
    statements.EXECUTORS[tree.ImportFrom](m, node)
    if not node.aliases and (scope := m.frame.scope) is scope.module:
        for name in [each for each, value in scope.cells.items() if isinstance(each, str) and not is_code(value)]:
            if override := m.importer.from_stars(m, scope, name):
                m.bind(name, override)


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    **expressions.EVALUATORS,
    tree.Binary: _binary,
    tree.Unary: _unary,
    tree.Display: _display,
    tree.Comprehension: _comprehension,
    tree.Slice: _slice,
    tree.Subscript: _subscript,
}
EXECUTORS: dict[type, Callable[[Machine, Any], None]] = {
    **statements.EXECUTORS,
    tree.AugAssign: _augmented_assign,
    tree.ImportFrom: _import_from,
    tree.For: partial(control.for_loop, iterate=loops.iterate),
    tree.While: partial(control.while_loop, repeat=loops.repeat),
}
