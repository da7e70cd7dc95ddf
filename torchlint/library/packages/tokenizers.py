"""Tokenizers and image processors, whose tensors are always made on the CPU."""

from __future__ import annotations

from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.facts.devices import default_placement
from torchlint.library.facts.shapes import NOT_SCALAR
from torchlint.library.tensor.arrays import host_data
from torchlint.library.tensor.tensors import Tensor

_RETURN_AN_ENCODING = ("__call__", "encode_plus", "batch_encode_plus", "pad")


class Encoding(Dict):
    """A `BatchEncoding`. Unlike a tensor, it is moved in place."""

    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "data":
            return self
        return self.item(m, Const(name), m.site(m.frame.scope.source.module))

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.set_item(m, Const(name) if name != "data" else UNKNOWN, value)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return m.logic.atom()

    def forget(self, m: Machine) -> None:
        for key in self.entries:
            m.write(self, key, Symbol())

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "to":
            return super().call_method(m, name, call)
        call = replace(call, is_written=False)
        for key, value in self.entries.items():
            m.write(
                self,
                key,
                m.each(value, lambda each: each.call_method(m, "to", call) if isinstance(each, Tensor) else each),
            )
        return self


class Tokenizer(Symbol):
    """`key` is the first tensor that it gives."""

    __slots__ = ("key",)

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.excluded = (None,)

    def call(self, m: Machine, call: Call) -> Value:
        return self.call_method(m, "__call__", call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if call.named("return_tensors") is ABSENT and name in ("encode", "convert_tokens_to_ids"):
            return host_data()
        if m.constant(call.named("return_tensors")) != "pt" or "device" in call.keywords:
            return UNKNOWN
        tensor = Tensor(m, default_placement(m, call.site, "these tensors are made on the CPU"), NOT_SCALAR)
        returns_dict = m.constant(call.keywords.get("return_dict", UNKNOWN)) is True
        if name in _RETURN_AN_ENCODING or (name == "apply_chat_template" and returns_dict):
            return Encoding(m, {self.key: tensor}, is_open=True)
        return tensor if name == "encode" else UNKNOWN


def register(registry: Registry) -> None:
    registry.family(lambda m, spec, call: Tokenizer("input_ids"), "tokenizer")
    registry.family(lambda m, spec, call: Tokenizer("pixel_values"), "image processor")
