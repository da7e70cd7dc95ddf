"""Strings built from constants, as device names are: `f"cuda:{index}"`, `"cuda:%d" % index`, `.format(index)`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.values.base import UNKNOWN, Const, Value, certainty, options
from torchlint.flow.values.symbols import Symbol

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_MAX_LENGTH = 200
_MAX_PIECES = 4
_PURE_METHODS = frozenset(["lower", "upper", "strip", "startswith", "endswith", "replace", "isdigit"])

Piece = tuple[Value, Site | None]


class Prefixed(Symbol):
    """Text of which only the start is known."""

    __slots__ = ("prefix", "site")

    def __init__(self, prefix: str, site: Site) -> None:
        super().__init__()
        self.prefix = prefix
        self.site = site
        self.excluded = (None, "")

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if operator == "==" and isinstance(other, Const) and not str(other.value).startswith(self.prefix):
            return NEVER
        return super().compare(m, operator, other)

    def contains(self, m: Machine, value: Value) -> Guard:
        if isinstance(value, Const) and str(value.value) in self.prefix:
            return certainty(True)
        return super().contains(m, value)


def join(m: Machine, pieces: Sequence[Piece], site: Site) -> Value:
    """The pieces as text, one after the other. Each comes with the expression that gave it, if there is one."""
    if len(pieces) > _MAX_PIECES:
        return UNKNOWN
    if len(pieces) == 1 and not any(isinstance(each, Const | Prefixed) for each in options(pieces[0][0])):
        return m.replace(pieces[0][0], lambda each: each.as_text())
    text: Value = Const("", site)
    for piece, where in pieces:
        text = m.choose(
            (m.logic.both(first, second), _append(start, end, where or site, site))
            for first, start in m.alternatives(text)
            for second, end in m.alternatives(piece)
        )
    if len(pieces) == 2 and isinstance(start := pieces[0][0], Const):
        m.library.unknowns.text_joined(m, str(start.value), pieces[1][0], site)
    return text


def _append(start: Value, end: Value, where: Site, site: Site) -> Value:
    if not isinstance(start, Const):
        return start
    if not isinstance(end, Const):
        prefix = f"{start.value}{end.prefix if isinstance(end, Prefixed) else ''}"
        return Prefixed(prefix, site) if prefix else UNKNOWN
    text = f"{start.value}{end.value}"
    inserted_none = (end, where) if end.value is None else start.inserted_none or end.inserted_none
    return Const(text, site, inserted_none=inserted_none) if len(text) <= _MAX_LENGTH else UNKNOWN


def fill(m: Machine, template: str, placeholder: str, value: Piece, site: Site) -> Value:
    """A template with a single placeholder, given as a pattern."""
    parts = re.split(placeholder, template)
    if len(parts) != 2:
        return UNKNOWN
    return join(m, [(Const(parts[0]), None), value, *([(Const(parts[1]), None)] if parts[1] else [])], site)


def text_method(m: Machine, text: Const, name: str, call: Call) -> Value:
    if not isinstance(text.value, str):
        return UNKNOWN
    if name == "format" and len(call.values()) == 1:
        keyword = next(iter(call.keywords), None)
        return fill(m, str(text.value), r"\{\w*\}", (call.argument(0, keyword), call.site_of(0, keyword)), call.site)
    arguments = [m.constant(value) for value in call.values()]
    if name in _PURE_METHODS and all(isinstance(argument, str) for argument in arguments):
        try:
            result = getattr(text.value, name)(*arguments)
        except TypeError:
            return UNKNOWN
        return Const(result, text.site) if len(str(result)) <= _MAX_LENGTH else UNKNOWN
    return UNKNOWN
