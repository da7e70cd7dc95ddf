"""What the interpreter asks about code that it can't read, by job. `torchlint.library.dispatch` has the answers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from torchlint.flow.events import Site
from torchlint.flow.values.base import Obj, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.machine import Machine
    from torchlint.flow.values.classes import Class, Instance
    from torchlint.flow.values.functions import Function


class Names(Protocol):
    def packages(self) -> frozenset[str]:
        """Those that are taken to be installed, whatever folders the project has."""

    def resolve(self, m: Machine, name: str) -> Value:
        """The value of a dotted name: an `External` under its usual spelling, or something better known."""

    def exports(self, m: Machine, package: str, name: str) -> bool:
        """Whether `from package import *` is known to bind `name`."""

    def name_used(self, m: Machine, name: str, site: Site) -> None:
        """The checked file imports a dotted name, or reads it without calling it."""


class Calls(Protocol):
    """Of a library's functions, and of the project's subclasses of its classes."""

    def call_external(self, m: Machine, name: str, call: Call) -> Value: ...

    def instantiate(self, m: Machine, cls: Class, call: Call) -> Instance: ...

    def initialized(self, m: Machine, instance: Instance, initializer: Function) -> None:
        """The project's `__init__` has run to its end."""

    def inherited_class_method(self, m: Machine, cls: Class, name: str, call: Call) -> Value | None: ...


class ProjectCode(Protocol):
    """What decorators and context managers do to the project's own code."""

    def keeps_signature(self, decorator: str) -> bool:
        """Whether a function with this decorator is still called with its caller's arguments."""

    def decorated(self, m: Machine, function: Function) -> AbstractContextManager[object]:
        """What a function's decorators do while its body runs."""

    def unknown_context(self, m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]: ...

    def may_run_ahead(self, generator: Function) -> bool:
        """Whether nothing depends on how its steps interleave with those of the loop that it feeds."""

    def call_skipped(self, m: Machine, function: Function, call: Call) -> Value:
        """A call of the project's own function isn't followed."""


class Unknowns(Protocol):
    """What uses of an unknown value show, and give."""

    def attribute(self, m: Machine, symbol: Symbol, name: str) -> Value: ...

    def item(self, m: Machine, symbol: Symbol, key: Value, site: Site) -> Value: ...

    def operation(
        self, m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool
    ) -> Value | None: ...

    def method(self, m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
        """A distinctive method is evidence on any receiver."""

    def changed(self, m: Machine, symbol: Symbol, name: str | None, value: Value) -> None:
        """An attribute of the symbol was assigned or, with None, unseen code got hold of it."""

    def text_joined(self, m: Machine, start: str, rest: Value, site: Site) -> None: ...


class EntryPoints(Protocol):
    """What may be assumed of an unseen caller."""

    def argument(self, m: Machine, function: Function, parameter: tree.Parameter, types: Sequence[str]) -> Symbol:
        """An entry point's argument, given the dotted names in its annotation."""

    def supplied_default(self, m: Machine, function: Function, name: str) -> Value | None:
        """The default that a decorator, such as click's, gives to a parameter."""

    def release(self, m: Machine, instance: Instance) -> None:
        """An instance has been built, and unseen callers get hold of it before they call its methods."""

    def begin(self, m: Machine, function: Function, instance: Instance | None) -> None: ...

    def end(self, m: Machine, outliving: Sequence[Value]) -> None:
        """The top level or an entry point ends, and its caller goes on to use `outliving`."""


class Library(NamedTuple):
    state: Obj  # of the whole process
    names: Names
    calls: Calls
    project_code: ProjectCode
    unknowns: Unknowns
    entry_points: EntryPoints
