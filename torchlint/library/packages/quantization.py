"""Whether, and how, the arguments of `from_pretrained` quantize a model."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Definite, Value, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.facts.big_models import Quantization


class _QuantizationConfig(Definite):
    __slots__ = ("quantization",)

    def __init__(self, quantization: Value) -> None:
        self.quantization = quantization


def _bits(m: Machine, call: Call) -> Value:
    result: Value = ABSENT
    for bits in (8, 4):
        name = f"load_in_{bits}bit"
        flag = call.named(name, FALSE)
        written = call.site_named(name)
        site = written.parent if written else call.site
        quantized = Quantization((Note(site, f"quantizes the model to {bits} bits"),), bits)
        is_hidden = flag is UNKNOWN and name not in call.keywords
        enabled = m.when(flag, lambda value: NEVER if value is ABSENT else value.truth(m))
        result = m.either(enabled, UNKNOWN if is_hidden else quantized, result)
    return result


def _bitsandbytes(m: Machine, call: Call) -> Value:
    return _QuantizationConfig(m.replace(_bits(m, call), lambda each: UNKNOWN if each is ABSENT else each))


def _gptq(m: Machine, call: Call) -> Value:
    return _QuantizationConfig(Quantization((Note(call.site, "quantizes the model with GPTQ"),), None))


def quantization_of(m: Machine, call: Call) -> Value:
    flags = _bits(m, call)

    def read(config: Value) -> Value:
        if isinstance(config, _QuantizationConfig):
            return config.quantization
        return flags if config is ABSENT or is_none(config) or "quantization_config" not in call.keywords else UNKNOWN

    return m.narrow(m.replace(call.named("quantization_config"), read))


def register(registry: Registry) -> None:
    registry.function(_bitsandbytes, "transformers.BitsAndBytesConfig")
    registry.function(_gptq, "transformers.GPTQConfig")
