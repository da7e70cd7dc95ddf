"""Which attributes a method can rely on when it is called from outside, in no known order."""

from __future__ import annotations

from torchlint.flow.classes import Instance
from torchlint.flow.functions import Function
from torchlint.flow.imports import is_placeholder
from torchlint.flow.machine import Machine
from torchlint.flow.values import Const, Supply, Symbol, Value, is_none, options
from torchlint.source import tree


def forget_unsettled_attributes(m: Machine, instance: Instance) -> None:
    """An attribute keeps what `__init__` gave it only if nothing else assigns it, and it isn't just a first value."""
    assert instance.cls is not None
    names = [name for owner in (instance, *(cls.scope for cls in instance.cls.ancestry(m))) for name in owner.cells]
    for name in dict.fromkeys(name for name in names if isinstance(name, str)):
        value = instance.cells.get(name) or instance.cls.find(m, name)
        if value is None or isinstance(value, Function):
            continue
        is_own = name in instance.cells
        if len(_assigners(m, instance, name)) > is_own or is_placeholder(value) or _is_flag(value):
            m.overwrite(instance, name, Symbol())


def lazily_set_attributes(m: Machine, instance: Instance) -> dict[tree.FunctionDef, list[str]]:
    """For each method, the attributes that only it fills in, as `load()` does with `self.model = None`."""
    provided: dict[tree.FunctionDef, list[str]] = {}
    for name in m.source.module.attribute_stores:
        if name not in instance.cells or is_none(instance.cells[name]):
            later = [each for each in _assigners(m, instance, name) if not each or each.name != "__init__"]
            if len(later) == 1 and later[0]:
                provided.setdefault(later[0], []).append(name)
    return provided


def _is_flag(value: Value) -> bool:
    return any(
        isinstance(each, Const) and each.supply is Supply.LITERAL and isinstance(each.value, bool)
        for each in options(value)
    ) and isinstance(value, Const)


def _assigners(m: Machine, instance: Instance, name: str) -> set[tree.FunctionDef | None]:
    """The functions that may assign this attribute: the class's methods, and any that assigns it on another name."""
    assert instance.cls is not None
    ancestry = instance.cls.ancestry(m)
    methods = {each.syntax for cls in ancestry for each in cls.scope.cells.values() if isinstance(each, Function)}
    return {
        function
        for source in dict.fromkeys(cls.scope.source for cls in ancestry)
        for receiver, function in source.module.attribute_stores.get(name, ())
        if function in methods
        or not (function and function.parameters and function.parameters[0].name == receiver == "self")
    }
