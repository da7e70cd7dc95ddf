"""Modules that stand in for another, as what `torch.compile` gives does."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module, as_module


class Wrapper(Module):
    """Hands on calls and attributes to the model that it wraps."""

    __slots__ = ("field",)

    def __init__(self, m: Machine, site: Site, model: Value, field: str) -> None:
        super().__init__(m, None, site)
        self.field = field
        self.cells[field] = model

    @property
    def wrapped(self) -> Value:
        return self.cells[self.field]

    @property
    def key_prefix(self) -> str | None:
        return None if self.field == "<base>" else f"{self.field}."

    def link(self) -> Trace:
        return (Note(self.site, "this wraps the mapped model"),)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return ALWAYS if name == self.field else m.when(self.wrapped, lambda model: model.has_attribute(m, name))

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        return m.attribute(self.wrapped, name)

    def forward(self, m: Machine, call: Call) -> Value:
        return m.call(self.wrapped, call)

    def unknown_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in ("merge_and_unload", "unload", "get_base_model"):
            return self.wrapped
        return m.call_method(self.wrapped, name, call)


def wrapped_argument(m: Machine, call: Call, name: str) -> Value:
    def module(model: Value) -> Value:
        return as_module(m, model, call.site) if isinstance(model, Symbol) else model

    return m.replace(m.identified(call.argument(0, name, default=UNKNOWN)), module)


def placed_by_a_framework(m: Machine, model: Value, placement: Value, site: Site) -> Value:
    """What Accelerate or DeepSpeed gives back for a model that it has moved. The model has escaped to it."""
    if not isinstance(model, Module) or any(State.DISPATCH in each.value.cells for each in model.members(m)):
        return UNKNOWN
    for _, member, _ in model.members(m):
        m.write(member, State.PLACEMENT, placement)
    return Wrapper(m, site, model, "<base>")


def _compile(m: Machine, call: Call) -> Value:
    def compiled(model: Value) -> Value:
        return Wrapper(m, call.site, model, "_orig_mod") if isinstance(model, Module) else model

    return m.replace(call.argument(0, "model", default=UNKNOWN), compiled)


def _reparametrize(m: Machine, spec: Spec, call: Call) -> Value:
    """It is the same layer, in the same place, with other parameters."""
    module = call.argument(0, "module", UNKNOWN)
    for _, each in cases(m, module, Module):
        each.forget_traits(m, State.DTYPE)
        m.overwrite(each, "weight", Symbol(each.unseen))
    return module


def register(registry: Registry) -> None:
    registry.family(_reparametrize, "reparametrization")
    registry.function(_compile, "torch.compile")
