"""What the interpreter asks about code that it can't read. `torchlint.library` has the answers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from torchlint.flow.events import Site
from torchlint.flow.values.base import Definite, Value, certainty
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.logic import Guard
    from torchlint.flow.machine import Machine
    from torchlint.flow.values.classes import Class, Instance
    from torchlint.flow.values.functions import Function


class Library(Protocol):
    packages: frozenset[str]

    def resolve(self, m: Machine, name: str) -> Value:
        """The value of a dotted name: an `External` under its usual spelling, or something better known."""

    def exports(self, package: str, name: str) -> bool:
        """Whether `from package import *` is known to bind `name`."""

    def call_external(self, m: Machine, name: str, call: Call) -> Value: ...

    def name_used(self, m: Machine, name: str, site: Site) -> None:
        """The checked file imports a dotted name, or reads it without calling it."""

    def unknown_context(self, m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]: ...

    def keeps_signature(self, decorator: str) -> bool:
        """Whether a function with this decorator is still called with its caller's arguments."""

    def instantiate(self, m: Machine, cls: Class, call: Call) -> Instance: ...

    def inherited_class_method(self, m: Machine, cls: Class, name: str, call: Call) -> Value | None: ...

    def argument(self, m: Machine, function: Function, parameter: tree.Parameter, types: Sequence[str]) -> Symbol:
        """An entry point's argument, given the dotted names in its annotation."""

    def supplied_default(self, m: Machine, function: Function, name: str) -> Value | None:
        """The default that a decorator, such as click's, gives to a parameter."""

    def decorated(self, m: Machine, function: Function) -> AbstractContextManager[object]:
        """What a function's decorators do while its body runs."""

    def call_skipped(self, m: Machine, function: Function, call: Call) -> None:
        """A call of the project's own function isn't followed."""

    def text_joined(self, m: Machine, start: str, rest: Value, site: Site) -> None: ...

    def unknown_item(self, m: Machine, symbol: Symbol, key: Value, site: Site) -> Value: ...

    def unknown_operation(
        self, m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool
    ) -> Value | None: ...

    def unknown_attribute(self, m: Machine, symbol: Symbol, name: str) -> Value: ...

    def unknown_method(self, m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
        """A distinctive method is evidence on any receiver."""

    def unknown_changed(self, m: Machine, symbol: Symbol, attribute: str | None, value: Value) -> None:
        """An attribute of the symbol was assigned or, with None, unseen code got hold of it."""

    def release(self, m: Machine, instance: Instance) -> None:
        """An instance has been built, and unseen callers get hold of it before they call its methods."""

    def begin_entry(self, m: Machine, function: Function, instance: Instance | None) -> None:
        """An entry point starts."""

    def end_entry(self, m: Machine, outliving: Sequence[Value]) -> None:
        """The top level or an entry point ends, and its caller goes on to use `outliving`."""


class External(Definite):
    """A dotted name from outside the project."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def is_builtin(self) -> bool:
        return self.name.startswith("builtins.")

    def identity(self) -> str:
        return self.name

    def attribute(self, m: Machine, name: str) -> Value:
        return m.library.resolve(m, f"{self.name}.{name}")

    def call(self, m: Machine, call: Call) -> Value:
        m.external_calls[call.site.node] = self.name
        return m.library.call_external(m, self.name, call)

    def truth(self, m: Machine) -> Guard:
        return m.external_symbol(self.name).truth(m)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return m.external_symbol(self.name).has_attribute(m, name)

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, External) and (other.name == self.name or self.is_builtin or other.is_builtin):
            return certainty(other.name == self.name and operator in ("is", "=="))
        return m.external_symbol(self.name).compare(m, operator, other)
