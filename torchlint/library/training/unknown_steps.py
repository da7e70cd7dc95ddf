"""The calls of a training step on unknown objects, and in functions that aren't followed."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import ALWAYS
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, UNKNOWN, Value
from torchlint.flow.values.facts import Fact
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Detail, record
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.autograd import backward
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.training.scalers import IS_SCALER, scaler_method

_SCALED = Fact[tuple[Symbol, Value]]()  # what may be a scaler, and the loss that its `scale` was given
_ACTS = frozenset("zero_grad backward step train eval set_epoch unscale_ update grad autocast".split())
_DETAILS = {"set_epoch": Detail.MAY_SET_EPOCH, "autocast": Detail.MAY_AUTOCAST}


def training_method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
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
    return scaler_method(m, symbol, name, call, ALWAYS) if is_a_scaler else None


def _backward(m: Machine, symbol: Symbol, call: Call) -> Value | None:
    if call.positional:  # an engine's or a framework's, which may scale the loss by itself
        record(m, Act.BACKWARD, call.site, detail=Detail.BY_FRAMEWORK)
        return None
    loss: Value = symbol
    if scaled := _SCALED.of(symbol):
        scaler, loss = scaled
        IS_SCALER.learn(scaler)
        record(m, Act.SCALE, call.site, scaler)
    tensors = as_tensors(m, loss, is_required=True)
    if not cases(m, tensors, Tensor):
        backward(m, UNKNOWN, None, call)
    return m.each(tensors, lambda each: each.call_method(m, "backward", call) if isinstance(each, Tensor) else NONE)


def record_unfollowed(m: Machine, function: Function, call: Call) -> None:
    """It may reach a model or an optimizer through a global, or through `self`."""
    words = function.scope.source.mentions(function.syntax)
    if words & _ACTS or any(spec_of(f"torch.distributed.{each}").model == "collective" for each in words):
        record(m, Act.UNSEEN, call.site, detail=next((_DETAILS[each] for each in _DETAILS if each in words), None))
