"""Executes the statements that bind names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchlint.flow.entry_points.parameters import starts_outside_the_project
from torchlint.flow.execution import control
from torchlint.flow.execution.expressions import define_function, operate
from torchlint.flow.execution.targets import assign
from torchlint.flow.imports.imported import Imported, imported_by
from torchlint.flow.imports.modules import forget_data
from torchlint.flow.imports.postponing import Postponements, bind_postponed
from torchlint.flow.scopes import Scope
from torchlint.flow.values.base import ABSENT, UNKNOWN, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine


def _expression(m: Machine, node: tree.ExprStmt) -> None:
    m.evaluate(node.value)


def _assign(m: Machine, node: tree.Assign) -> None:
    if node.value is not None:
        value = m.identified(m.evaluate(node.value))
        for target in node.targets:
            assign(m, target, value)


def _augmented_assign(m: Machine, node: tree.AugAssign) -> None:
    old, value = m.evaluate(node.target), m.evaluate(node.value)
    if isinstance(old, Seq) and old.kind == "list" and node.operator == "+":
        old.extend(m, elements_of(m, value))
    elif isinstance(value, Seq) and any(isinstance(each, Symbol) for each in options(old)):
        m.escape(old, value)  # it may be any container, which takes the items in
        assign(m, node.target, UNKNOWN)
    else:
        assign(m, node.target, operate(m, old, node.operator, value, m.site(node)))


def _delete(m: Machine, node: tree.Delete) -> None:
    for target in node.target.items if isinstance(node.target, tree.Display) else [node.target]:
        assign(m, target, ABSENT if isinstance(target, tree.Subscript) else UNKNOWN)


def _global(m: Machine, node: tree.Global) -> None:
    scope = m.frame.scope
    for name in node.names:
        owner = scope.parent and scope.parent.owner_of(name) if node.is_nonlocal else scope.module
        if owner:
            scope.redirected[name] = owner


def _import(m: Machine, node: tree.Import) -> None:
    for alias in node.aliases:
        _announce(m, "", alias)
        m.bind(alias.bound, imported_by(m.frame.scope.source, node, alias))


def _import_from(m: Machine, node: tree.ImportFrom) -> None:
    source = m.frame.scope.source
    if not node.aliases:
        m.frame.scope.module.stars.append(Imported(source, node.level, node.module))
    for alias in node.aliases:
        if not node.level:
            _announce(m, node.module, alias)
        m.bind(alias.bound, imported_by(source, node, alias))


def _announce(m: Machine, module: str, alias: tree.Alias) -> None:
    name = f"{module}.{alias.name}".lstrip(".")
    package = name.partition(".")[0]
    is_checked = m.frame.scope.source is m.source and package in m.library.names.packages()
    if is_checked and not m.importer.resolver.locate(m.source, 0, package):
        m.library.names.name_used(m, name, m.site(alias))


def _function(m: Machine, node: tree.FunctionDef) -> None:
    function = define_function(m, node)
    for decorator in node.decorators if m.frame.scope.source is m.source else ():
        if starts_outside_the_project(m, m.frame.scope, getattr(decorator, "func", decorator)):
            m.evaluate(decorator)
    is_accessor = any(
        isinstance(each, tree.Attribute) and each.name in ("setter", "deleter") for each in node.decorators
    )
    m.bind(f"{node.name}.setter" if is_accessor else node.name, function)


def _class(m: Machine, node: tree.ClassDef) -> None:
    outer = m.frame.scope
    cls = Class(node, outer, Scope(outer.source, outer.closure, m.path, is_class=True))
    if outer.source is m.source:
        cls.ancestry(m)
        m.definitions.append(cls)
    m.frame.scope = cls.scope
    try:
        m.execute(node.body)
    finally:
        m.frame.scope = outer
    for member in cls.scope.cells.values():
        if isinstance(member, Function) and member.scope is cls.scope:
            member.owner = cls
    m.bind(node.name, cls)


EXECUTORS: dict[type, Callable[[Machine, Any], None]] = {
    tree.ExprStmt: _expression,
    tree.Assign: _assign,
    tree.AugAssign: _augmented_assign,
    tree.Delete: _delete,
    tree.Pass: lambda m, node: None,
    tree.Global: _global,
    tree.Import: _import,
    tree.ImportFrom: _import_from,
    tree.FunctionDef: _function,
    tree.ClassDef: _class,
    tree.Unreadable: lambda m, node: forget_data(m, m.frame.scope),
    Postponements: bind_postponed,
    **control.EXECUTORS,
}
