"""The project's own classes and their instances."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.scopes import Scope
from torchlint.flow.values.base import (
    ABSENT,
    UNKNOWN,
    Const,
    Definite,
    Elements,
    Obj,
    Value,
    certainty,
    is_none,
    options,
)
from torchlint.flow.values.dicts import is_present, or_else
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import BoundMethod, Function, as_default, decorator_names
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.references import Code

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_MAX_REENTRIES = 1
# These keep the arguments without naming them.
READ_THE_FRAME = ("builtins.locals", "fastcore.store_attr", "fastai.store_attr")
_EMPTY_BASES = frozenset(["builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"])


class _EnumMember(Symbol):
    __slots__ = ()

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if is_none(other) or (isinstance(other, _EnumMember) and operator in ("is", "==")):
            return certainty(other is self)
        return None


class Class(Definite):
    """Its bases are evaluated on first use, so that defining a class reads no other file."""

    __slots__ = (
        "_ancestry",
        "_enum",
        "_is_dataclass",
        "external_bases",
        "has_unknown_base",
        "outer",
        "scope",
        "syntax",
    )

    is_a_definition = True

    def __init__(self, syntax: tree.ClassDef, outer: Scope, scope: Scope) -> None:
        self.syntax = syntax
        self.outer = outer
        self.scope = scope
        self.external_bases: list[str] = []
        self.has_unknown_base = False
        self._ancestry: list[Class] | None = None
        self._enum: dict[Value, _EnumMember] = {}
        self._is_dataclass: bool | None = None

    def ancestry(self, m: Machine) -> list[Class]:
        """The project's classes in lookup order. It also fills in `external_bases` and `has_unknown_base`."""
        if self._ancestry is None:
            self._ancestry = [self]
            with m.detached(self.outer):
                written = [each.value for each in self.syntax.arguments if not each.keyword]
                bases = [m.evaluate(base.value if isinstance(base, tree.Subscript) else base) for base in written]
            found = [self]
            for base in bases:
                if isinstance(base, Class) and self not in base.ancestry(m):
                    found += base.ancestry(m)
                    self.external_bases += base.external_bases
                    self.has_unknown_base |= base.has_unknown_base
                elif not isinstance(base, External):
                    self.has_unknown_base = True
                elif base.name not in _EMPTY_BASES:
                    self.external_bases.append(base.name)
            self._ancestry = list(dict.fromkeys(reversed(found)))[::-1]
        return self._ancestry

    def code(self, m: Machine) -> list[Code]:
        """Its own, and that of the project's classes above it."""
        return [m.code(each.scope.source, each.syntax) for each in self.ancestry(m)]

    def inherits_unseen_code(self, m: Machine) -> bool:
        self.ancestry(m)
        return self.has_unknown_base or bool(self.external_bases)

    def find(self, m: Machine, name: str, after: Class | None = None) -> Value | None:
        ancestry = self.ancestry(m)
        for cls in ancestry[ancestry.index(after) + 1 :] if after in ancestry else ancestry:
            if name in cls.scope.cells:
                return m.loaded(cls.scope.cells[name])
        return None

    def defined_names(self) -> set[Hashable]:
        """What it and the project's classes above it define, once `ancestry` has been asked for."""
        return {name for each in self._ancestry or [self] for name in each.scope.cells}

    def member(self, m: Machine, name: str, instance: Instance | None, after: Class | None = None) -> Value | None:
        """An attribute as an instance, or the class itself, sees it."""
        found = self.find(m, name, after)
        if not isinstance(found, Function):
            return found
        kind = found.kind(m)
        if kind == "class":
            return BoundMethod(found, self)
        if kind == "static" or instance is None:
            return found
        if kind == "property":
            return found.call(m, Call(found.site, [instance])) if found.can_follow(m) else UNKNOWN
        return BoundMethod(found, instance)

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if isinstance(other, External) else super().compare(m, operator, other)

    def attribute(self, m: Machine, name: str) -> Value:
        member = self.member(m, name, None)
        if isinstance(member, Obj) and "enum.Enum" in self.external_bases:  # a constant stands for itself
            return self._enum.setdefault(member, _EnumMember())
        return member or UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        m.write(self.scope, name, value)

    def forget(self, m: Machine) -> None:
        """A class may serve as a table of settings, which unseen code fills in."""
        for name, value in list(self.scope.cells.items()):
            if isinstance(value, Const) and isinstance(value.value, bool | None):
                m.write(self.scope, name, Symbol())

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if member := self.member(m, name, None):
            return m.call(member, call)
        return m.library.calls.inherited_class_method(m, self, name, call) or UNKNOWN.call(m, call)

    def call(self, m: Machine, call: Call) -> Value:
        if self.find(m, "__new__"):
            return super().call(m, call)
        instance = m.library.calls.instantiate(m, self, call)
        initializer = self.find(m, "__init__")
        if isinstance(initializer, Function) and initializer.can_follow(m):
            BoundMethod(initializer, instance).call(m, call)
            if initializer.code.refers_to(*READ_THE_FRAME):
                m.escape(*call.values())
            m.library.calls.initialized(m, instance, initializer)
        elif initializer:
            m.escape(*call.values())
            instance.skip_initializer(m)
        elif fields := self.fields(m):
            for position, (name, default) in enumerate(fields.items()):
                instance.set_attribute(m, name, m.identified(or_else(m, call.argument(position, name), default)))
            if self.find(m, "__post_init__"):
                instance.call_method(m, "__post_init__", Call(call.site))
        else:
            instance.inherited_method(m, "__init__", call)
            if instance.is_partial or call.values() or call.unseen_keywords:  # pydantic and attrs write the initializer
                for name in self._annotated_names(m):
                    instance.set_attribute(m, name, Symbol())
        return instance

    def _annotated_names(self, m: Machine) -> Iterable[str]:
        for statement in (each for cls in self.ancestry(m) for each in cls.syntax.body):
            match statement:
                case tree.Assign([tree.Name(name)], tree.Expr(), tree.Expr()):
                    yield name

    def fields(self, m: Machine) -> dict[str, Value]:
        """A dataclass's fields, with their defaults."""
        fields: dict[str, Value] = {}
        for cls in reversed(self.ancestry(m)):
            if cls._is_dataclass is None:
                cls._is_dataclass = "dataclasses.dataclass" in decorator_names(m, cls.outer, cls.syntax.decorators)
            for statement in cls.syntax.body if cls._is_dataclass else ():
                match statement:
                    case tree.Assign([tree.Name(name)], tree.Expr()):
                        fields[name] = as_default(m, cls.scope.cell(name), name, Site(cls.scope.source, statement))
        return fields


class Instance(Obj):
    """An object of a project class, or with no `cls` one that the library models. Its cells are its attributes."""

    __slots__ = ("_open_calls", "cls", "is_partial", "unseen")

    def __init__(self, m: Machine, cls: Class | None) -> None:
        super().__init__(m.path)
        self.cls = cls
        self.is_partial = cls is None or cls.inherits_unseen_code(m)  # it may have attributes that weren't seen
        self.unseen = Symbol()  # stands for those
        self._open_calls = 0

    def member(self, m: Machine, name: str) -> Value | None:
        """The attribute, where the project's code defines it."""
        stored = self.cells.get(name)
        if stored is not None and ABSENT not in options(stored := m.narrow(stored)):
            return stored
        shared = self.cls.member(m, name, self) if self.cls else None
        if stored is None or stored is ABSENT:
            return shared
        return or_else(m, stored, shared or self.inherited_attribute(m, name))

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        """An attribute that the project's code doesn't define."""
        return self.cls if name == "__class__" and self.cls else self.unseen.attribute(m, name)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        """A call of a method that the project's code doesn't define."""
        if name == "__init__" and not self.is_partial:
            return UNKNOWN
        m.escape(self)
        return self.unseen.call_method(m, name, call)

    def type_of(self, m: Machine) -> Value:
        return self.cls or UNKNOWN

    def skip_initializer(self, m: Machine) -> None:
        self.is_partial = True
        self.forget(m)

    def attribute(self, m: Machine, name: str) -> Value:
        member = self.member(m, name)
        if member and self.is_partial and name not in self.cells and is_none(member):
            return UNKNOWN  # a placeholder on the class, which unseen code may have filled in
        return member or self.inherited_attribute(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        shared = self.cls.find(m, name) if self.cls else None
        if isinstance(shared, Function) and shared.kind(m) == "property":
            m.escape(self, value)
        else:
            m.write(self, name, value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        if self.cls and self.cls.find(m, name):
            return ALWAYS
        return m.logic.either(is_present(m, self.cell(name)), self.unseen.has_attribute(m, name))

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        member = self.member(m, name)
        return m.call(member, call) if member else self.inherited_method(m, name, call)

    def call(self, m: Machine, call: Call) -> Value:
        if self._open_calls > _MAX_REENTRIES:  # its `__call__` or its layers lead back to itself
            return super().call(m, call)
        self._open_calls += 1
        try:
            return self.call_method(m, "__call__", call)
        finally:
            self._open_calls -= 1

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return self.call_method(m, "__getitem__", Call(site, [key]))

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        m.escape(self, value)

    def elements(self, m: Machine) -> Elements:
        if self.cls and isinstance(iterator := self.cls.find(m, "__iter__"), Function):
            iterator.skip(m, Call(m.statement, [self], is_written=False))
        m.escape(self)
        return super().elements(m)

    def truth(self, m: Machine) -> Guard:
        is_sized = self.cls and (self.cls.find(m, "__len__") or self.cls.find(m, "__bool__"))
        return self.unseen.truth(m) if is_sized else ALWAYS

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if is_none(other):
            return NEVER
        return certainty(self is other) if operator == "is" and isinstance(other, Instance) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        if self.cls and name in self.cls.external_bases:
            return ALWAYS
        return self.unseen.is_instance(m, name) if self.is_partial else NEVER

    def forget(self, m: Machine) -> None:
        self.forget_placeholders(m)


class Super(Definite):
    __slots__ = ("after", "receiver")

    def __init__(self, receiver: Instance | Class, after: Class) -> None:
        self.receiver = receiver
        self.after = after

    def parts(self) -> Iterable[Value]:
        return (self.receiver,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        receiver = self.receiver
        instance, cls = (receiver, receiver.cls) if isinstance(receiver, Instance) else (None, receiver)
        if cls and (member := cls.member(m, name, instance, self.after)):
            return m.call(member, call)
        if instance:
            return instance.inherited_method(m, name, call)
        return (cls and m.library.calls.inherited_class_method(m, cls, name, call)) or UNKNOWN.call(m, call)
