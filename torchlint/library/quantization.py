"""Whether, and how, the arguments of `from_pretrained` quantize a model."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Definite, Value, is_none
from torchlint.library.places import Quantization
from torchlint.library.world import models


class _QuantizationConfig(Definite):
    __slots__ = ("quantization",)

    def __init__(self, quantization: Value) -> None:
        self.quantization = quantization


def _bits(m: Machine, call: Call, positions: tuple[int | None, int | None]) -> Value:
    result: Value = ABSENT
    for position, bits in zip(positions, (8, 4), strict=True):
        name = f"load_in_{bits}bit"
        flag = call.argument(position, name, default=FALSE)
        written = call.site_of(position, name)
        site = written.parent if written else call.site
        quantized = Quantization((Note(site, f"quantizes the model to {bits} bits"),), bits)
        is_hidden = flag is UNKNOWN and name not in call.keywords
        enabled = m.when(flag, lambda value: NEVER if value is ABSENT else value.truth(m))
        result = m.either(enabled, UNKNOWN if is_hidden else quantized, result)
    return result


@models("transformers.BitsAndBytesConfig")
def _bitsandbytes(m: Machine, call: Call) -> Value:
    return _QuantizationConfig(m.replace(_bits(m, call, (0, 1)), lambda each: UNKNOWN if each is ABSENT else each))


@models("transformers.GPTQConfig")
def _gptq(m: Machine, call: Call) -> Value:
    return _QuantizationConfig(Quantization((Note(call.site, "quantizes the model with GPTQ"),), None))


def quantization_of(m: Machine, call: Call) -> Value:
    flags = _bits(m, call, (None, None))

    def read(config: Value) -> Value:
        if isinstance(config, _QuantizationConfig):
            return config.quantization
        return flags if config is ABSENT or is_none(config) or "quantization_config" not in call.keywords else UNKNOWN

    return m.narrow(m.replace(call.argument(None, "quantization_config"), read))
