"""Modules that stand in for another: peft's models, and what `torch.compile` gives."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.modules import Module
from torchlint.library.places import Place, Placement, cases
from torchlint.library.pretrained import from_pretrained
from torchlint.library.unknowns import as_module
from torchlint.library.world import State, models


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
        return m.when(self.wrapped, lambda model: model.has_attribute(m, name))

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


@models("deepspeed.initialize")
def _deepspeed(m: Machine, call: Call) -> Value:
    m.escape(*call.values())
    on_gpu = Placement(
        Place("cuda"), (Note(call.site, "DeepSpeed moves the model to the GPU, and not its inputs"),), True
    )
    engine = m.each(call.argument(1, "model", UNKNOWN), lambda each: placed_by_a_framework(m, each, on_gpu, call.site))
    return Seq(m, "tuple", [engine, UNKNOWN, UNKNOWN, UNKNOWN])


_TASKS = ("", "ForCausalLM", "ForSeq2SeqLM", "ForSequenceClassification")


@models("peft.get_peft_model", *(f"peft.PeftModel{task}{how}" for task in _TASKS for how in ("", ".from_pretrained")))
def _peft_model(m: Machine, call: Call) -> Value:
    return _adapted(m, call, wrapped_argument(m, call, "model"))


def _adapted(m: Machine, call: Call, model: Value) -> Wrapper:
    for _, base in cases(m, model, Module):
        base.forget_all_traits(m)
        m.overwrite(base, State.UNMODIFIED, FALSE)
    return Wrapper(m, call.site, model, "<base>")


@models(*(f"peft.AutoPeftModel{task}.from_pretrained" for task in _TASKS))
def _auto_peft(m: Machine, call: Call) -> Value:
    return _adapted(m, call, from_pretrained(m, None, call))


@models("peft.prepare_model_for_kbit_training", "peft.prepare_model_for_int8_training")
def _same_model(m: Machine, call: Call) -> Value:
    for _, model in cases(m, call.argument(0, "model"), Module):
        model.forget_all_traits(m, State.DTYPE, State.GRADIENT)
    return call.argument(0, "model", default=UNKNOWN)


@models("torch.compile")
def _compile(m: Machine, call: Call) -> Value:
    def compiled(model: Value) -> Value:
        return Wrapper(m, call.site, model, "_orig_mod") if isinstance(model, Module) else model

    return m.replace(call.argument(0, "model", default=UNKNOWN), compiled)
