"""Modules as values. A project module's top level runs the first time that one of its names is used."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from torchlint.flow.imports.imported import Imported
from torchlint.flow.imports.postponing import body_when_imported, run_as_imported
from torchlint.flow.imports.resolution import Resolver
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.scopes import Deferred, Scope
from torchlint.flow.values.base import UNKNOWN, Const, Definite, Value, is_placeholder, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.source.parsing import Source

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_MAX_OPENED_FOR_A_NAME = 20  # a package may import hundreds of modules with `*`


class ProjectModule(Definite):
    """`location` is a file, or a package's folder."""

    __slots__ = ("_scope", "location")

    def __init__(self, location: Path) -> None:
        self.location = location
        self._scope: Scope | None = None

    def scope(self, m: Machine) -> Scope | None:
        if self._scope is None and (source := m.importer.resolver.source(self.location)):
            self._scope = m.importer.scope_of[source] = Scope(source, None, ALWAYS)
            self._scope.cells["__name__"] = Const(self.location.stem)
            body = source.module.body if source is m.source else body_when_imported(source, m.library.names.packages())
            run_as_imported(m, self._scope, body, self._scope.cells)
            m.importer.scopes.append(self._scope)
            if m.importer.in_entry_points:
                forget_rebound_globals(m, self._scope)
        return self._scope

    def submodule(self, m: Machine, name: str) -> Value:
        location = m.importer.resolver.child(self.location, name)
        return m.importer.module(location) if location else m.external_symbol(f"{self.location}:{name}")

    def defined(self, m: Machine, name: str) -> Value | None:
        scope = self.scope(m)
        if scope is None:
            return None
        return m.loaded(scope.cells[name]) if name in scope.cells else m.importer.from_stars(m, scope, name)

    def attribute(self, m: Machine, name: str) -> Value:
        scope = self.scope(m)
        is_a_file = scope and name not in scope.cells and m.importer.resolver.child(self.location, name)
        return (None if is_a_file else self.defined(m, name)) or self.submodule(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if scope := self.scope(m):
            m.write(scope, name, value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return ALWAYS if self.defined(m, name) else m.logic.atom()


class Importer:
    """The modules of one analysis."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.scopes: list[Scope] = []  # of the modules that have run to their end
        self.scope_of: dict[Source, Scope] = {}
        self.built: dict[Deferred, Value] = {}  # those that always give the same
        self.in_entry_points = False
        self._modules: dict[Path, ProjectModule] = {}
        self._found: dict[Imported, Value] = {}  # the module of each `from` import
        self._loading: set[Imported] = set()
        self._opened = 0  # how many modules had run when the current search through stars began
        self._searching: set[tuple[Scope, str]] = set()

    def module(self, location: Path) -> ProjectModule:
        if location not in self._modules:
            self._modules[location] = ProjectModule(location)
        return self._modules[location]

    def find(self, m: Machine, source: Source, level: int, name: str) -> Value:
        if location := self.resolver.locate(source, level, name):
            return self.module(location)
        return Symbol() if level else m.library.names.resolve(m, name)

    def load(self, m: Machine, imported: Imported) -> Value:
        module = self._found.get(imported) or self.find(m, imported.source, imported.level, imported.name)
        if imported.member is None or isinstance(module, External):  # a library's names never change
            self.built[imported] = module.attribute(m, imported.member) if imported.member else module
            return self.built[imported]
        self._found[imported] = module
        if imported in self._loading:  # `from . import x` in a package's own __init__.py, or a cycle
            return module.submodule(m, imported.member) if isinstance(module, ProjectModule) else UNKNOWN
        self._loading.add(imported)
        try:
            return module.attribute(m, imported.member)
        finally:
            self._loading.remove(imported)

    def from_stars(self, m: Machine, scope: Scope, name: str) -> Value | None:
        """What a `from ... import *` in this module binds to `name`."""
        if not scope.stars or name.startswith("_") or (scope, name) in self._searching:
            return None
        if not self._searching:
            self._opened = len(self.scopes)
        self._searching.add((scope, name))
        try:
            for star in reversed(scope.stars):
                if len(self.scopes) - self._opened > _MAX_OPENED_FOR_A_NAME:
                    return None
                module = star.load(m)
                if isinstance(module, ProjectModule) and (found := module.defined(m, name)):
                    return found
                if isinstance(module, External) and m.library.names.exports(m, module.name, name):
                    return module.attribute(m, name)
            return None
        finally:
            self._searching.remove((scope, name))


def is_code(value: Value) -> bool:
    """Whether a name stands for an import or a definition, and not for data."""
    return any(isinstance(each, Deferred | Function | Class | External | ProjectModule) for each in options(value))


def forget_data(m: Machine, scope: Scope, names: Iterable[Hashable] | None = None) -> None:
    """Makes these names unknown, or all of the scope's. Imports and definitions stay."""
    for name in [each for each in scope.cells if each != "__name__"] if names is None else names:
        if not is_code(scope.cell(name)):
            m.overwrite(scope, name, Symbol())


def forget_rebound_globals(m: Machine, scope: Scope) -> None:
    """When a function is called from outside, any function may have run before it."""
    for name, value in list(scope.cells.items()):
        if name in scope.source.module.declared_global or (is_placeholder(value) and not is_code(value)):
            scope.cells[name] = Symbol()
