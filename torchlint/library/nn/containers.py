"""`Sequential`, `ModuleList` and their kin."""

from __future__ import annotations

from functools import partial
from typing import TypeGuard

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Elements, Value, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Seq, Slice, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish
from torchlint.library.events import IN_PLACE, Assigned, Input
from torchlint.library.facts.devices import placement_of
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.nn.modules import Module
from torchlint.library.nn.weights import as_input
from torchlint.library.tensor.operands import meet
from torchlint.library.tensor.tensors import Tensor, shape_of
from torchlint.source import tree


class ModuleContainer(Module):
    __slots__ = ("kind",)

    def __init__(self, m: Machine, cls: Class | None, spec: Spec, site: Site) -> None:
        super().__init__(m, cls, site)
        self.kind = spec.short_name
        self.cells[State.CHILDREN] = Seq(m, "tuple", [])

    @property
    def _items(self) -> Seq:
        items = self.cells[State.CHILDREN]
        assert isinstance(items, Seq)
        return items

    def library_method(self, m: Machine, name: str, call: Call) -> Value:
        first = call.argument(0, "modules")
        if name == "__init__" and self.kind == "Sequential" and not isinstance(first, Dict):
            self._items.extend(m, Elements(call.positional, exact=not call.unseen_positional))
            for rest in call.unseen_positional:
                self._add_all(m, rest, exact=False)
        elif name in ("__init__", "update") and self.kind == "ModuleDict" and _has_only_names(first):
            for key, module in first.entries.items():
                self.set_attribute(m, str(key), module)
        elif name == "__getitem__" and self.kind == "ModuleDict":
            key = m.constant(first)
            return self.attribute(m, key) if isinstance(key, str) else Symbol(self.unseen)
        elif name in ("keys", "values", "items") and self.kind == "ModuleDict":
            key, module = Symbol(), Symbol(self.unseen)
            sample = Seq(m, "tuple", [key, module]) if name == "items" else key if name == "keys" else module
            return Seq(m, "tuple", [sample], exact=False)
        elif name in ("__init__", "extend", "update"):
            self._add_all(m, first)
        elif name in ("append", "add_module", "insert"):
            self._items.extend(m, Elements([_as_parameter(m, (call.positional or [UNKNOWN])[-1])], name != "insert"))
        elif name == "__getitem__" and not self.kind.endswith("Dict"):
            exact = self._items.elements(m).exact
            if not isinstance(first, Slice) and not (exact and type(m.constant(first)) is int):
                return Symbol(self.unseen)
            found = self._items.item(m, first, call.site)
            return UNKNOWN if isinstance(found, Seq) else found
        else:
            return super().library_method(m, name, call)
        return self

    def _add_all(self, m: Machine, modules: Value, exact: bool = True) -> None:
        if modules is not ABSENT and not isinstance(modules, Const):
            found = elements_of(
                m, modules.call_method(m, "values", Call(self.site)) if isinstance(modules, Dict) else modules
            )
            if self.kind.startswith("Parameter"):
                found = Elements([_as_parameter(m, item) for item in found.items], found.exact)
            self._items.extend(m, Elements(found.items or [UNKNOWN] * (not found.exact), found.exact and exact))

    def elements(self, m: Machine) -> Elements:
        self.forget_traits(m, State.UNINITIALIZED)
        return Elements((), False) if self.kind.endswith("Dict") else self._items.elements(m)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        publish(m, Assigned(IN_PLACE, self, value, m.statement))
        if self.kind == "ModuleDict" and isinstance(name := m.constant(key), str):
            self.set_attribute(m, name, value)
        elif self.kind.endswith("Dict") or not isinstance(m.constant(key), int):
            super().set_item(m, key, value)
        else:
            self._items.set_item(m, key, value)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if operator == "+" and isinstance(site.node, tree.AugAssign) and not reflected:
            self._add_all(m, other)
            return self
        m.escape(self, other)
        return UNKNOWN

    def truth(self, m: Machine) -> Guard:
        return self.unseen.truth(m) if self.kind == "ModuleDict" else self._items.truth(m)

    def forward(self, m: Machine, call: Call) -> Value:
        layers, exact = self._items.elements(m)
        value = call.argument(0, "input", default=UNKNOWN)
        for layer in layers if exact else layers[:1]:
            value = m.call(layer, Call(call.site, [value], is_written=False))
        if not exact and isinstance(value, Tensor) and all(map(partial(_stays_with_its_input, m), layers)):
            weights = as_input(self, call)._replace(placement=self.first_placement(m))
            meet(m, "forward", [weights, Input(value.placement, call.site_of(0))], call.site)
        return value if exact else UNKNOWN


def _stays_with_its_input(m: Machine, layer: Value) -> bool:
    classes = (each.cls for each in options(layer) if isinstance(each, Module) and each.cls)
    return not any(chooses_devices(code) for cls in classes for code in cls.code(m))


def _has_only_names(modules: Value) -> TypeGuard[Dict]:
    return isinstance(modules, Dict) and not modules.is_open and all(isinstance(key, str) for key in modules.entries)


def _as_parameter(m: Machine, value: Value) -> Value:
    """A `ParameterList` wraps a plain tensor."""
    is_plain = isinstance(value, Tensor) and not value.is_parameter
    return Tensor(m, placement_of(m, value), shape_of(value), is_parameter=True) if is_plain else value


def register(registry: Registry) -> None:
    registry.instance(ModuleContainer, "container")
