"""Training and evaluation mode, freezing, hooks, and the runs of a model."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import TRUE, UNKNOWN, Value
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import State, world
from torchlint.library.events import Called
from torchlint.library.facts.gradients import is_grad_disabled
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.source import tree
from torchlint.source.uses import is_discarded

_CHANGE_A_TRAIT = {"requires_grad", "requires_grad_", "eval", "train", "training", "half", "to", "float", "bfloat16"}


@dataclass(slots=True, eq=False)
class Hook(Value):
    site: Site


def _switch(m: Machine, module: Module, name: str, call: Call) -> Value:
    if switch(m, module, name, call) != ALWAYS:
        module.forget_all_traits(m, State.MODE)
    return module


def switch(m: Machine, model: Value, name: str, call: Call) -> Guard:
    """Returns when the model is switched to training."""
    trains = m.truth(call.argument(0, "mode", TRUE)) if name == "train" else NEVER
    record(m, Act.EVAL if trains == NEVER else Act.TRAIN, call.site, model)
    for asked in (model.unseen, model.stands_for) if isinstance(model, Module) else (model,):
        if isinstance(asked, Symbol) and "training" in asked.cells:
            m.write(asked, "training", Symbol())
    return trains


def _freeze(m: Machine, module: Module, name: str, call: Call) -> Value:
    module.forget_all_traits(m, State.GRADIENT)
    return module


def _apply(m: Machine, module: Module, name: str, call: Call) -> Value:
    function = m.narrow(call.argument(0, "fn"))
    function = getattr(function, "function", function)
    is_harmless = isinstance(function, Function) and not function.code.accesses(*_CHANGE_A_TRAIT)
    module.forget_all_traits(m, *([State.UNINITIALIZED] if is_harmless else []))
    if not is_harmless:
        record(m, Act.UNSEEN, call.site, module)
    return module


def _hook(m: Machine, module: Module, name: str, call: Call) -> Value:
    if any(_replaces_data(each) for _, each in cases(m, call.argument(0, "hook"), Function)):
        m.write(module, State.REWIRED, TRUE)
    if is_discarded(*call.site):  # else its handle may remove it
        m.write(module, State.HOOKED, Hook(call.site))
    return UNKNOWN


def _replaces_data(hook: Function) -> bool:
    """What it returns takes the place of the input, or of the output."""
    results = (each.value for each in hook.syntax.walk() if isinstance(each, tree.Return) and each.value)
    return any(not isinstance(each, tree.Constant) for each in results)


def is_outermost_run(m: Machine, model: Value | None) -> bool:
    """Whether calling it runs a whole model, and no layer within one or one without weights."""
    is_weightless = isinstance(model, Layer) and not model.has_weights
    return isinstance(model, Module) and not is_weightless and not world(m).model_calls


def _record_run(m: Machine, event: Called) -> None:
    if event.receiver and is_outermost_run(m, event.receiver):
        record(m, Act.RUN, event.call.site, event.receiver, guard=is_grad_disabled(m))


def register(registry: Registry) -> None:
    registry.method(_switch, "torch.nn.Module", "train", "eval")
    registry.method(_freeze, "torch.nn.Module", "requires_grad_")
    registry.method(_apply, "torch.nn.Module", "apply")
    registry.method(_hook, "torch.nn.Module", "register_forward_hook", "register_forward_pre_hook")
    registry.on(Called, _record_run, "__call__")
