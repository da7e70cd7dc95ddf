"""Dicts, and entries that are there on some paths only."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, Atom, Guard
from torchlint.flow.values.base import (
    ABSENT,
    NONE,
    UNKNOWN,
    Choice,
    Const,
    Elements,
    Supply,
    Value,
    absent_key,
    certainty,
    options,
)
from torchlint.flow.values.containers import Container, Seq, elements_of
from torchlint.flow.values.symbols import Symbol

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine


class _Cell(Enum):
    __hash__ = object.__hash__

    REST = auto()
    SAMPLE = auto()


_REST, _SAMPLE = _Cell.REST, _Cell.SAMPLE  # reading an enum's member is slow


class Dict(Container):
    """Its cells are its constant keys. An open dict may have other keys too, which a symbol stands for."""

    __slots__ = ("lacks",)

    def __init__(self, m: Machine, entries: dict[str, Value] | None = None, is_open: bool = False) -> None:
        super().__init__(m, "dict")
        self.lacks: Collection[Hashable] = ()  # `**kwargs` never has a named parameter among its unseen keys
        for key, value in entries.items() if entries else ():
            self.cells[key] = m.identified(value)
        if is_open:
            self.cells[_REST] = Symbol()

    @property
    def is_open(self) -> bool:
        return _REST in self.cells

    @property
    def entries(self) -> dict[Hashable, Value]:
        entries = self.cells.copy()
        entries.pop(_REST, None)
        entries.pop(_SAMPLE, None)
        return entries

    def lookup(self, m: Machine, key: Const) -> Value:
        """The entry, which is ABSENT on the paths where there is none."""
        stored, rest = m.narrow(self.cell(key.value)), self.cells.get(_REST)
        if not isinstance(rest, Symbol) or ABSENT not in options(stored):
            return stored
        unseen = m.either(rest.contains(m, key), rest.cell(("item", key.value)), ABSENT)
        return m.replace(stored, lambda option: unseen if option is ABSENT else option)

    def _sample(self) -> Value:
        """An unknown value that belongs where those under the unknown keys do."""
        sample = self.cells.get(_SAMPLE)
        return Symbol(sample) if isinstance(sample, Symbol) else UNKNOWN

    def _open(self, m: Machine) -> None:
        self.lacks = ()
        if not self.is_open:
            m.overwrite(self, _REST, Symbol())

    def _overwritten_anywhere(self, m: Machine, spared: Collection[Hashable] = ()) -> None:
        entries = {key: value for key, value in self.entries.items() if key not in spared}
        m.escape(*entries.values())
        if _SAMPLE in self.cells:
            m.overwrite(self, _SAMPLE, UNKNOWN)
        for key, value in entries.items():
            if not isinstance(value, Symbol):
                m.write(self, key, Symbol())
        self._open(m)

    def forget(self, m: Machine) -> None:
        self.forget_placeholders(m)
        self._open(m)

    def update(self, m: Machine, source: Value) -> None:
        if isinstance(source, Choice):
            for guard, option in m.alternatives(source):
                with m.assuming(guard):
                    self.update(m, option)
        elif isinstance(source, Dict):
            if source.is_open:
                self._overwritten_anywhere(m, spared=source.lacks)
            for key, value in source.entries.items():
                m.write(self, key, or_else(m, value, self.cell(key)))
        elif isinstance(source, Seq) and (pairs := _pairs(m, source)):
            for key, value in pairs:
                self.set_item(m, key if source.elements(m).exact else UNKNOWN, value)
        elif source is not ABSENT:
            m.escape(source)
            self._overwritten_anywhere(m)

    def copy(self, m: Machine) -> Dict:
        copy = Dict(m)
        copy.cells.update(self.cells)
        return copy

    def truth(self, m: Machine) -> Guard:
        known = m.logic.any_of(*(is_present(m, value) for value in self.entries.values()))
        return m.logic.either(known, self.cells[_REST].truth(m)) if self.is_open else known

    def contains(self, m: Machine, value: Value) -> Guard:
        return is_present(m, self.lookup(m, value)) if isinstance(value, Const) else m.logic.atom()

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return m.each(key, lambda option: self._get(m, option, None))

    def _get(self, m: Machine, key: Value, default: Value | None) -> Value:
        if not isinstance(key, Const):
            m.escape(*self.entries.values())
            return self._registered(m, key) or self._sample()
        found = self.lookup(m, key)
        if default is None:  # a missing key raises
            return m.choose(each for each in m.alternatives(found) if each[1] is not ABSENT)
        return or_else(m, found, default)

    def _registered(self, m: Machine, key: Value) -> Value | None:
        """In a table of the project's classes or factories, a setting may pick the first."""
        entries = self.entries
        if not isinstance(key, Symbol) or not entries or not all(each.is_a_definition for each in entries.values()):
            return None
        name, first = next(iter(entries.items()))
        if not key.answers and name not in key.excluded:
            key.answers["==", name] = m.logic.atom(Atom.USUAL)
        return m.either(key.ask(m, "==", name), first, UNKNOWN)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        key = m.narrow(key)
        if isinstance(key, Const):
            m.write(self, key.value, m.identified(value))
            return
        is_sample = isinstance(value, Symbol) and not self.entries and self.cells.get(_SAMPLE, value) is value
        if not is_sample:
            m.escape(value)
        self._overwritten_anywhere(m)
        if is_sample:
            m.overwrite(self, _SAMPLE, value)

    def elements(self, m: Machine) -> Elements:
        return self._view(m, "keys").elements(m)

    def _view(self, m: Machine, kind: str) -> Seq:
        items: list[Value] = []
        exact = not self.is_open
        for key, stored in self.entries.items():
            exact = exact and is_present(m, stored) == ALWAYS
            pair = [Const(key), or_else(m, stored, UNKNOWN)]
            items.append(Seq(m, "tuple", pair) if kind == "items" else pair[kind == "values"])
        if self.is_open:
            pair = [UNKNOWN, self._sample()]
            items.append(Seq(m, "tuple", pair) if kind == "items" else pair[kind == "values"])
        return Seq(m, "tuple", items, exact)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if operator != "|" or reflected:
            return None
        merged = self.copy(m)
        merged.update(m, other)
        return merged

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        key = m.narrow(call.argument(0))
        if name in ("items", "keys", "values"):
            return self._view(m, name)
        if name == "copy":
            return self.copy(m)
        if name == "update":
            self.update(m, key)
            self.update(m, Dict(m, call.keywords, bool(call.unseen_keywords)))
            return NONE
        if name in ("get", "pop", "setdefault") and isinstance(key, Const):
            missing = absent_key(key, call.site, Supply.OUTSIDE if self.is_open else Supply.DEFAULT)
            default = call.argument(1, default=ABSENT if name == "pop" else missing)
            found = self._get(m, key, None if default is ABSENT else default)
            if name != "get":
                m.write(self, key.value, found if name == "setdefault" else ABSENT)
            return found
        if name == "get":
            return self._get(m, key, None)
        m.escape(*call.values())
        self._overwritten_anywhere(m)
        return UNKNOWN


def _pairs(m: Machine, source: Seq) -> list[Sequence[Value]] | None:
    pairs = [elements_of(m, item) for item in source.elements(m).items]
    return [pair.items for pair in pairs] if all(pair.exact and len(pair.items) == 2 for pair in pairs) else None


def or_else(m: Machine, value: Value, default: Value) -> Value:
    if type(value) is not Choice:
        return default if value is ABSENT else value
    if ABSENT not in options(value):
        return value
    return m.replace(value, lambda option: default if option is ABSENT else option)


def is_present(m: Machine, value: Value) -> Guard:
    return m.when(value, lambda option: certainty(option is not ABSENT))
