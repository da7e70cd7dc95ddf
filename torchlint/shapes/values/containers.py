"""`Sequential`, `ModuleList` and `ModuleDict`, and the modules that wrap another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Elements, Obj, Value, options, serials
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Container, Seq, Slice, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.knowledge import knowledge
from torchlint.shapes.shape import joined
from torchlint.shapes.sizes import unknown
from torchlint.shapes.values.lists import Listing, entries_of
from torchlint.shapes.values.methods import Tensor
from torchlint.shapes.values.modules import Module, Part
from torchlint.shapes.values.tensors import Case, Shaped

_MAX_SAMPLES = 3


class ModuleList(Module):
    __slots__ = ("children",)

    def __init__(self, m: Machine, cls: Class | None, site: Site) -> None:
        super().__init__(m, cls, site)
        self.children = Listing(m, "list", [])

    def named_children(self, m: Machine) -> Iterator[tuple[str, Value]]:
        items, exact = self.children.elements(m)
        yield from super().named_children(m)
        yield from ((str(i) if exact else "?", each) for i, each in enumerate(items) if each not in self.cells.values())

    def add_all(self, m: Machine, modules: Value) -> None:
        for guard, option in m.alternatives(modules):
            with m.assuming(guard):
                if option is not ABSENT and not isinstance(option, Const):
                    self.children.add(m, entries_of(m, option), elements_of(m, option))

    def build(self, m: Machine, call: Call) -> None:
        self.add_all(m, call.argument(0, "modules"))

    def register(self, m: Machine, name: str | None, value: Value) -> None:
        if name in self.cells:
            self.alter(m)
        elif name is not None:
            m.write(self, name, value)
        self.children.extend(m, Elements([value], exact=True))

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if any(isinstance(each, Module) or type(each) is Symbol for each in options(value)):
            self.register(m, name, value)
        else:
            super().set_attribute(m, name, value)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "append":
            self.register(m, None, m.identified(call.argument(0, "module", UNKNOWN)))
        elif name == "extend":
            self.add_all(m, call.argument(0, "modules", UNKNOWN))
        elif name == "__getitem__":
            return m.each(m.narrow(call.argument(0)), lambda key: self._picked(m, key, call.site))
        elif name in ("insert", "pop"):
            self.children.call_method(m, name, call)
        else:
            return super().inherited_method(m, name, call)
        return UNKNOWN if name == "pop" else self

    def _picked(self, m: Machine, key: Value, site: Site) -> Value:
        self.was_used = True
        found = self.children.item(m, key, site) if self.children.elements(m).exact and _is_plain(key) else UNKNOWN
        if isinstance(key, Slice) and isinstance(found, Seq) and not self.cls and not self.is_altered:
            part = type(self)(m, None, self.site)
            part.add_all(m, found)
            return part
        if isinstance(key, Slice):
            return Part(self)
        return AnyOf(m, self, self.children.elements(m).items) if found is UNKNOWN else found

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self.children.set_item(m, key, value)

    def elements(self, m: Machine) -> Elements:
        self.was_used = True
        if self.cls and self.cls.find(m, "__iter__"):
            return Elements((), exact=False)
        items, exact = self.children.elements(m)
        return Elements(items if exact else [AnyOf(m, self, items)], exact)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        self.alter(m)
        return UNKNOWN

    def truth(self, m: Machine) -> Guard:
        return self.children.truth(m)


def _is_plain(key: Value) -> bool:
    return isinstance(key, Const) or (
        isinstance(key, Slice) and all(isinstance(each, int | None) for each in key.bounds)
    )


class Sequential(ModuleList):
    __slots__ = ()

    def build(self, m: Machine, call: Call) -> None:
        first = m.narrow(call.argument(0))
        if isinstance(first, Dict):
            for key, value in first.entries.items():
                self.register(m, str(key), value)
            if not first.elements(m).exact:
                self.children.forget(m)
            return
        self.children.extend(m, Elements(call.positional, exact=True))
        starred = [bool(each.star) for each in call.written if not each.keyword][-len(call.unseen_positional) :]
        if len(starred) != len(call.unseen_positional):
            starred = [True] * len(call.unseen_positional)
        for value, is_starred in zip(call.unseen_positional, starred, strict=True):
            self.add_all(m, value if is_starred else Seq(m, "tuple", [value]))

    def forward(self, m: Machine, call: Call) -> Value:
        value, entries = call.argument(0, "input", UNKNOWN), entries_of(m, self.children)
        if entries is None:
            return AnyOf(m, self, self.children.elements(m).items).call(m, call)
        for guard, layer in entries:
            if guard == ALWAYS:
                value = m.identified(m.call(layer, Call(call.site, [value], is_written=False)))
                continue
            with m.assuming(guard):
                result = m.call(m.narrow(layer), Call(call.site, [value], is_written=False))
            value = m.identified(m.either(guard, result, value))
        return value


class AnyOf(Part):
    """A member of a list that was filled in a loop of unknown length. It is known to keep what all its samples keep."""

    __slots__ = ("samples",)

    def __init__(self, m: Machine, owner: Module, samples: Sequence[Value]) -> None:
        super().__init__(owner)
        self.samples = samples

    def call(self, m: Machine, call: Call) -> Value:
        given = m.narrow(call.argument(0))
        if not isinstance(given, Shaped) or not 0 < len(self.samples) <= _MAX_SAMPLES:
            return UNKNOWN
        shape = given.shape(m)
        for sample in self.samples:
            with knowledge(m).temporarily(quietly=True):
                result = m.narrow(m.call(m.narrow(sample), call))
            for each in options(result):
                if not isinstance(each, Shaped):
                    return UNKNOWN
                shape = joined(shape, each.shape(m))
        return Tensor([Case(shape)], given.history)


class ModuleDict(Module):
    __slots__ = ()

    def build(self, m: Machine, call: Call) -> None:
        if isinstance(given := m.narrow(call.argument(0, "modules")), Dict):
            for key, value in given.entries.items():
                self.set_item(m, Const(key), value)
        elif given is not ABSENT and any(self.named_children(m)):
            self.alter(m)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        if isinstance(name := m.constant(key), str):
            self.set_attribute(m, name, value)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "update":
            return super().inherited_method(m, "__init__", call)
        if name == "__getitem__":
            return self.attribute(m, key) if isinstance(key := m.constant(call.argument(0)), str) else Part(self)
        return super().inherited_method(m, name, call)

    def elements(self, m: Machine) -> Elements:
        return Elements((), exact=False)


class Wrapper(Module):
    """Runs the module that it is given. A parallel one may split the batch."""

    __slots__ = ("splits_the_batch",)

    splits_the_batch: bool

    def build(self, m: Machine, call: Call) -> None:
        self.set_attribute(m, "module", m.identified((call.values() or [UNKNOWN])[0]))

    def forward(self, m: Machine, call: Call) -> Value:
        if self.splits_the_batch:
            call = call.with_positional([m.replace(each, lambda given: _a_share(m, given)) for each in call.positional])
        result = (
            m.call(self.attribute(m, "module"), call) if not call.keywords or not self.splits_the_batch else UNKNOWN
        )
        return m.replace(result, lambda each: _a_share(m, each)) if self.splits_the_batch else result


def _a_share(m: Machine, value: Value) -> Value:
    shape = value.shape(m) if isinstance(value, Shaped) else None
    if not isinstance(value, Shaped) or shape is None or not shape.rank:
        return value if isinstance(value, Const) else UNKNOWN
    return Tensor([Case(shape.with_size(0, unknown()))], value.history)


def deep_copy(m: Machine, value: Value, copies: dict[Value, Value] | None = None) -> Value:
    copies = {} if copies is None else copies
    if value in copies:
        return copies[value]
    if isinstance(value, Shaped):
        return copy(value)
    if not isinstance(value, Instance | Container):
        return (
            UNKNOWN
            if isinstance(value, Obj) and value.cells
            else m.replace(value, lambda each: each if each is value else deep_copy(m, each, copies))
        )
    m.steps += 1
    if isinstance(value, Seq):
        items, exact = value.elements(m)
        return Listing(m, value.kind, [deep_copy(m, each, copies) for each in items], exact)
    twin = copies[value] = copy(value)
    twin.born, twin.serial = m.path, next(serials)
    twin.age, twin.cells = twin.serial, {}
    twin.cells.update({key: m.identified(deep_copy(m, each, copies)) for key, each in value.cells.items()})
    if isinstance(twin, ModuleList) and isinstance(children := deep_copy(m, twin.children, copies), Listing):
        twin.children = children
    return twin
