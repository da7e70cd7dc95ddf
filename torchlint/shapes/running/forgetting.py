"""Writes that the run can't follow to their target, and what it forgets for them."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.arguments import Call
from torchlint.flow.imports.modules import forget_data
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Obj, Value, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.functions import BoundMethod, Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.shapes.values.modules import Module, Part
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source

_FILL_A_CONTAINER = ("append", "extend", "insert", "update", "setdefault")


class PlainInstance(Instance):
    """One that is no module, such as a table of settings. Its own setters may store anything anywhere."""

    __slots__ = ()

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if self.cls and (self.cls.find(m, f"{name}.setter") or self.cls.find(m, "__setattr__")):
            forget_contents(m, self)
            value = Symbol()
        super().set_attribute(m, name, value)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        forget_contents(m, self)
        super().set_item(m, key, value)


def forget_contents(m: Machine, holder: Value) -> None:
    """Anything in it may have been replaced."""
    for each in options(holder):
        if isinstance(each, Module | Part):
            (each.owner if isinstance(each, Part) else each).alter(m)
        elif isinstance(each, Dict):
            for inner in (found for found in m.reachable([each]) if isinstance(found, Dict)):
                inner.set_item(m, UNKNOWN, UNKNOWN)
        elif isinstance(each, Seq):
            each.set_item(m, UNKNOWN, UNKNOWN)
        elif isinstance(each, Class):
            _forget_constants(m, each.scope, each)
        elif isinstance(each, Instance):
            for name in [name for name in each.cells if isinstance(name, str)]:
                m.overwrite(each, name, Symbol())
            _forget_constants(m, each, each.cls)


def _forget_constants(m: Machine, owner: Obj, cls: Class | None) -> None:
    for base in cls.ancestry(m) if cls else ():
        for name in [name for name, value in base.scope.cells.items() if isinstance(value, Const | Seq)]:
            m.overwrite(owner, name, Symbol())


def forget_models_in_sight(m: Machine) -> None:
    """A layer is put into an unknown object, which may be a part of any of them."""
    for value in [each for frame in (m.frame, *m.callers) for each in frame.scope.cells.values()]:
        for each in options(value):
            if isinstance(each, Module):
                each.alter(m)


def forget_what_callbacks_write(m: Machine, call: Call) -> None:
    """For the functions that are given to code which runs them at times unknown."""
    for given in (each for value in call.values() for each in options(value)):
        function = given.function if isinstance(given, BoundMethod) else given
        if not isinstance(function, Function):
            continue
        own = [each.name for each in function.syntax.parameters]
        for name, attribute in _written_outside(*function.site):
            scope = None if name in own else function.scope.owner_of(name)
            holder = given.receiver if isinstance(given, BoundMethod) and own[:1] == [name] else None
            holder = holder or (scope and m.loaded(scope.cells[name]))
            if scope and attribute is None:
                m.overwrite(scope, name, Symbol())
            elif attribute and isinstance(holder, Instance):
                m.overwrite(holder, attribute, Symbol())
            elif isinstance(holder, Dict | Seq):
                forget_contents(m, holder)


@per_source
def _written_outside(source: Source, function: tree.Node) -> list[tuple[str, str | None]]:
    """Each name, with None if it is rebound, else the attribute that is written, or "" for an item."""
    return list(dict.fromkeys(each for node in function.walk() for each in _writes(node)))


def _writes(node: tree.Node) -> Iterator[tuple[str, str | None]]:
    match node:
        case tree.Global(names):
            yield from ((each, None) for each in names)
        case tree.Assign(targets):
            yield from (each for target in targets if not isinstance(target, tree.Name) for each in _holder(target))
        case tree.Call(tree.Attribute(receiver, method)) if method in _FILL_A_CONTAINER:
            yield from _holder(receiver)


def _holder(target: tree.Node) -> Iterator[tuple[str, str]]:
    match target:
        case tree.Name(name):
            yield name, ""
        case tree.Attribute(tree.Name(name), attribute):
            yield name, attribute
        case tree.Subscript(container):
            yield from _holder(container)


def surgery(m: Machine, spec: Spec, call: Call) -> Value:
    forget_contents(m, call.argument(0, "module"))
    return UNKNOWN


def _rebinding_globals(m: Machine, call: Call) -> Value:
    forget_data(m, m.frame.scope.module)
    return UNKNOWN


def register(registry: Registry) -> None:
    registry.function(_rebinding_globals, "builtins.exec", "builtins.globals")
