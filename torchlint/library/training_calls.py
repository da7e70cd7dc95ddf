"""The calls that make up a training step, on known objects and on unknown ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, TRUE, UNKNOWN, Value
from torchlint.flow.values.facts import MADE_BY, Fact, Flag
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library import autograd, tables
from torchlint.library.events import StateRestored
from torchlint.library.modules import Module, module_method
from torchlint.library.optimizers import Optimizer
from torchlint.library.parameter_lists import take_parameters
from torchlint.library.places import cases
from torchlint.library.tensors import ITEM_OF, Tensor, as_tensors
from torchlint.library.timeline import Act, record, record_escape
from torchlint.library.world import MODELS, models, world

IS_SCALER = Flag()
_SCALED = Fact[tuple[Symbol, Value]]()  # what may be a scaler, and the loss that its `scale` was given
_ACTS = frozenset(
    [*"zero_grad backward step train eval set_epoch unscale_ update grad autocast".split(), *tables.COLLECTIVES]
)

_NAMED_ACTS = ("set_epoch", "autocast")  # which some reviews care about, and about no other unseen code


@dataclass(frozen=True)
class SchedulerGivenWrongArgument(Event):
    """`ReduceLROnPlateau` steps without its metric, or another scheduler is given a `loss` for its epoch."""

    kind: str
    made: Site
    loss: Site | None


class Scaler(Symbol):
    __slots__ = ("enabled", "site")

    def __init__(self, enabled: Guard, site: Site) -> None:
        super().__init__()
        self.enabled = enabled
        self.site = site
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "is_enabled":
            return m.boolean(self.enabled)
        if name == "load_state_dict":
            m.emit(StateRestored(m.scene(call.site), NEVER))
        if name == "scale":
            record(m, Act.SCALE, call.site, self, guard=self.enabled)
            return as_tensors(m, call.argument(0, "outputs", UNKNOWN), is_required=True)
        return _scaler_method(m, self, name, call, self.enabled) or UNKNOWN

    def forget(self, m: Machine) -> None:
        record_escape(m, self)


def _scaler_method(m: Machine, scaler: Symbol, name: str, call: Call, enabled: Guard) -> Value | None:
    if name == "update":
        record(m, Act.UPDATE, call.site, scaler)
    elif name in ("step", "unscale_"):
        for guard, optimizer in m.alternatives(call.argument(0, "optimizer", UNKNOWN)):
            with m.assuming(guard):
                record(
                    m,
                    Act.SCALER_STEP if name == "step" else Act.UNSCALE,
                    call.site,
                    scaler,
                    target=optimizer,
                    guard=enabled,
                )
                if isinstance(optimizer, Optimizer):
                    optimizer.notice_half_precision(m, call.site, enabled)
                if isinstance(optimizer, Optimizer) and name == "step":
                    optimizer.step(m, call.site)
    else:
        return None
    return NONE


def _scaler(position: int, m: Machine, call: Call) -> Value:
    enabled = m.truth(call.argument(position, "enabled", TRUE))
    return Scaler(m.logic.both(enabled, world(m).has(m, "cuda")), call.site)


class Scheduler(Symbol):
    __slots__ = ("kind", "optimizer", "site")

    def __init__(self, kind: str, optimizer: Value, site: Site) -> None:
        super().__init__()
        self.kind = kind
        self.optimizer = optimizer
        self.site = site
        self.excluded = (None,)
        MADE_BY.learn(self, f"torch.optim.lr_scheduler.{kind}")

    def is_instance(self, m: Machine, name: str) -> Guard:
        kind = name.rpartition(".")[2]
        return (ALWAYS if kind == self.kind else NEVER) if kind in tables.SCHEDULERS else super().is_instance(m, name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "step":
            return super().call_method(m, name, call)
        record(m, Act.STEP, call.site, self, name="with an argument" if call.values() else "")
        given = call.argument(0, "metrics")
        if self.kind == "ReduceLROnPlateau":
            if given is ABSENT:
                m.emit(SchedulerGivenWrongArgument(m.scene(call.site), self.kind, self.site, None))
        elif self.kind != "SequentialLR" and _is_a_loss(m, given) and (written := call.site_of(0)):
            m.emit(SchedulerGivenWrongArgument(m.scene(call.site), self.kind, self.site, written))
        return NONE


def _is_a_loss(m: Machine, value: Value) -> bool:
    value = m.narrow(value)
    tensor = ITEM_OF.of(value) if isinstance(value, Symbol) else value
    return isinstance(tensor, Tensor) and tensor.operation is not None and tensor.operation.name.endswith("loss")


def _scheduler(kind: str, m: Machine, call: Call) -> Value:
    return Scheduler(kind, m.narrow(call.argument(0, "optimizer", UNKNOWN)), call.site)


@models("torch.nn.utils.clip_grad_norm_", "torch.nn.utils.clip_grad_value_", "torch.nn.utils.clip_grad_norm")
def _clip(m: Machine, call: Call) -> Value:
    take_parameters(m, call.argument(0, "parameters"), call.site_of(0, "parameters"), call.site, is_optimizer=False)
    record(m, Act.CLIP, call.site)
    return UNKNOWN


@module_method("zero_grad")
def _zero_grad(m: Machine, module: Module, name: str, call: Call) -> Value:
    record(m, Act.ZERO_GRAD, call.site, module)
    return NONE


def unknown_method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
    if name == "zero_grad":
        record(m, Act.ZERO_GRAD, call.site, symbol)
        return NONE
    if name == "backward":
        return _backward(m, symbol, call)
    if name == "scale" and len(call.values()) == len(call.positional) == 1:
        scaled = Symbol()
        _SCALED.learn(scaled, (symbol, call.positional[0]))
        return scaled
    if name == "step" and not call.values():
        record(m, Act.STEP, call.site, symbol)
        return UNKNOWN
    is_a_scaler = name == "unscale_" or IS_SCALER.holds(symbol)
    return _scaler_method(m, symbol, name, call, ALWAYS) if is_a_scaler else None


def _backward(m: Machine, symbol: Symbol, call: Call) -> Value | None:
    if call.positional:  # an engine's or a framework's, which may scale the loss by itself
        record(m, Act.BACKWARD, call.site, name="by a framework")
        return None
    loss: Value = symbol
    if scaled := _SCALED.of(symbol):
        scaler, loss = scaled
        IS_SCALER.learn(scaler)
        record(m, Act.SCALE, call.site, scaler)
    tensors = as_tensors(m, loss, is_required=True)
    if not cases(m, tensors, Tensor):
        autograd.backward(m, UNKNOWN, None, call)
    return m.each(tensors, lambda each: each.call_method(m, "backward", call) if isinstance(each, Tensor) else NONE)


def call_skipped(m: Machine, function: Function, call: Call) -> None:
    """It may reach a model or an optimizer through a global, or through `self`."""
    if acts := _ACTS & function.scope.source.mentions(function.syntax):
        record(m, Act.UNSEEN, call.site, name=next((each for each in _NAMED_ACTS if each in acts), ""))


MODELS.update({f"torch.optim.lr_scheduler.{kind}": partial(_scheduler, kind) for kind in tables.SCHEDULERS})
MODELS.update({"torch.amp.GradScaler": partial(_scaler, 5), "torch.GradScaler": partial(_scaler, 5)})
MODELS["torch.cuda.amp.GradScaler"] = partial(_scaler, 4)
