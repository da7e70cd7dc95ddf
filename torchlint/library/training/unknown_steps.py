"""The calls of a training step on unknown objects, and in functions that aren't followed."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import ALWAYS
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, UNKNOWN, Value
from torchlint.flow.values.facts import Fact
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import names_with_model
from torchlint.library.core.timeline import Act, Detail, record
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.unseen_code import uses_autocast
from torchlint.library.tensor.autograd import backward
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.training.scalers import IS_SCALER, scaler_method
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code

_SCALED = Fact[tuple[Symbol, Value]]()  # what may be a scaler, and the loss that its `scale` was given
_WAITING_METHODS = ("barrier", "wait_for_everyone", "gather", "gather_for_metrics", "reduce", "state_dict")
_STEP_METHODS = ("zero_grad", "backward", "step", "train", "eval", "unscale_", "update")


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
        record(m, Act.BACKWARD, call.site, target=symbol, detail=Detail.BY_FRAMEWORK)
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
    takes_part, detail = part_in_training(*function.site)
    if takes_part:
        resumes, rules_out = function.syntax.is_generator, _left_undone(*function.site)
        record(m, Act.UNSEEN, call.site, detail=detail, resumes=resumes, rules_out=rules_out)


@per_source
def _left_undone(source: Source, function: tree.Node) -> frozenset[Act]:
    reached = Code(source, function).with_its_callees()
    collectives = names_with_model("torch", "collective")
    done = {
        Act.BACKWARD: any(each.calls("backward") for each in reached),
        Act.STEP: any(map(_may_step, reached)),
        Act.COLLECTIVE: any(each.refers_to(*collectives) or each.calls(*_WAITING_METHODS) for each in reached),
    }
    return frozenset(act for act, is_done in done.items() if not is_done)


@per_source
def part_in_training(source: Source, function: tree.Node) -> tuple[bool, Detail | None]:
    reached = Code(source, function).with_its_callees() if _trains(Code.of(source)) else ()
    if any(each.calls("set_epoch") for each in reached):
        return True, Detail.MAY_SET_EPOCH
    return any(map(_trains, reached)), Detail.MAY_AUTOCAST if any(map(uses_autocast, reached)) else None


def _may_step(code: Code) -> bool:
    """An optimizer's or a scaler's `step` takes one argument at most. A step by hand reads the gradients."""
    return any(len(each.arguments) <= 1 for each in code.calls_of("step")) or code.accesses("grad")


def _trains(code: Code) -> bool:
    return (
        code.calls(*_STEP_METHODS, "set_epoch")
        or code.accesses("grad")
        or code.refers_to("torch.autograd.grad", "torch.autograd.backward", *names_with_model("torch", "collective"))
        or uses_autocast(code)
    )
