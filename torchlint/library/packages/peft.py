"""peft's adapters, which wrap a model."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.nn.wrappers import Wrapper, wrapped_argument
from torchlint.library.packages.pretrained import from_pretrained


def _peft_model(m: Machine, spec: Spec, call: Call) -> Value:
    return _adapted(m, call, wrapped_argument(m, call, "model"))


def _adapted(m: Machine, call: Call, model: Value) -> Wrapper:
    for _, base in cases(m, model, Module):
        base.forget_all_traits(m)
        m.overwrite(base, State.UNMODIFIED, FALSE)
    return Wrapper(m, call.site, model, "<base>")


def _auto_peft(m: Machine, spec: Spec, call: Call) -> Value:
    return _adapted(m, call, from_pretrained(m, None, call))


def _same_model(m: Machine, call: Call) -> Value:
    for _, model in cases(m, call.argument(0, "model"), Module):
        model.forget_all_traits(m, State.DTYPE, State.GRADIENT)
    return call.argument(0, "model", default=UNKNOWN)


def register(registry: Registry) -> None:
    registry.family(_peft_model, "adapted model")
    registry.family(_auto_peft, "pretrained adapted model")
    registry.function(_same_model, "peft.prepare_model_for_kbit_training", "peft.prepare_model_for_int8_training")
