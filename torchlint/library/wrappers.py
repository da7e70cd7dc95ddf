"""Modules that stand in for another: peft's models, `torch.compile`, and the data-parallel wrappers."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import UNKNOWN, Value
from torchlint.library.modules import Module
from torchlint.library.places import UNSEEN, Placement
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


class _Parallel(Wrapper):
    """It sends the inputs to the model's GPUs itself."""

    __slots__ = ()

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return Module.has_attribute(self, m, name)

    def forward(self, m: Machine, call: Call) -> Value:
        return UNKNOWN


def _wrap(m: Machine, call: Call, name: str, field: str, kind: type[Wrapper] = Wrapper) -> Value:
    def module(model: Value) -> Value:
        return as_module(m, model, call.site) if isinstance(model, Symbol) else model

    model = m.replace(m.identified(call.argument(0, name, default=UNKNOWN)), module)
    return kind(m, call.site, model, field)


_TASKS = ("", "ForCausalLM", "ForSeq2SeqLM", "ForSequenceClassification")


@models("peft.get_peft_model", *(f"peft.PeftModel{task}{how}" for task in _TASKS for how in ("", ".from_pretrained")))
def _peft_model(m: Machine, call: Call) -> Value:
    return _wrap(m, call, "model", "<base>")


@models(*(f"peft.AutoPeftModel{task}.from_pretrained" for task in _TASKS))
def _auto_peft(m: Machine, call: Call) -> Value:
    return Wrapper(m, call.site, from_pretrained(m, None, call), "<base>")


@models("peft.prepare_model_for_kbit_training", "peft.prepare_model_for_int8_training")
def _same_model(m: Machine, call: Call) -> Value:
    return call.argument(0, "model", default=UNKNOWN)


@models("torch.compile")
def _compile(m: Machine, call: Call) -> Value:
    def compiled(model: Value) -> Value:
        return Wrapper(m, call.site, model, "_orig_mod") if isinstance(model, Module) else model

    return m.replace(call.argument(0, "model", default=UNKNOWN), compiled)


@models("torch.nn.parallel.DistributedDataParallel")
def _distributed(m: Machine, call: Call) -> Value:
    return _wrap(m, call, "module", "module", _Parallel)


@models("torch.nn.DataParallel")
def _data_parallel(m: Machine, call: Call) -> Value:
    wrapper = _wrap(m, call, "module", "module", _Parallel)
    assert isinstance(wrapper, Wrapper)

    def maybe_moved(placement: Value) -> Value:  # with a single GPU, the wrapper moves the model there
        if isinstance(placement, Placement) and placement.place.kind == "cpu":
            return UNKNOWN if placement.chosen else Placement(UNSEEN, ())
        return placement

    for _, member, _ in wrapper.members(m):
        m.write(member, State.PLACEMENT, m.replace(member.cells[State.PLACEMENT], maybe_moved))
    return wrapper
