"""Models from transformers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Value, certainty
from torchlint.flow.values.classes import Class
from torchlint.flow.values.symbols import Symbol
from torchlint.library.autograd import through_weights
from torchlint.library.conversions import typed
from torchlint.library.device_maps import STRATEGIES, dispatch
from torchlint.library.devices import DType, device_of
from torchlint.library.events import Mapped
from torchlint.library.modules import Module
from torchlint.library.moves import Inspection, mapped_members
from torchlint.library.operands import argument, meet
from torchlint.library.places import Dispatch, Quantization, cases, default_placement
from torchlint.library.quantization import quantization_of
from torchlint.library.tensors import Tensor, holding
from torchlint.library.traits import UNTRACKED, Operation, leaf, outside_autocast, state_of
from torchlint.library.weighted import as_input, new_weights
from torchlint.library.world import State, models, world

_MODEL_CLASS = re.compile(r"AutoModel\w*|\w+Model|\w+For[A-Z]\w+|\w+ModelWith\w+")
_NOT_A_MODEL = re.compile(r"TF|Flax|DataCollator|.*(Config|Output|Processor)")
_LOADING_CONTEXTS = (State.DEFAULT_DEVICE, State.EMPTY_WEIGHTS)
_FIRST_INPUTS = ("input_ids", "inputs", "pixel_values")
_NOT_LAYERS = ("config", "generation_config", "name_or_path", "training")


def is_model_class(name: str) -> bool:
    package, _, last = name.rpartition(".")
    return package == "transformers" and bool(_MODEL_CLASS.fullmatch(last)) and not _NOT_A_MODEL.match(last)


class Pretrained(Module):
    __slots__ = ()

    def _is_quantized(self, m: Machine, *bits: int | None) -> Guard:
        def test(value: Value) -> Guard:
            if isinstance(value, Quantization):
                return certainty(value.bits in bits)
            return NEVER if value is ABSENT else self.unseen.ask(m, "is quantized", bits)

        return m.when(self.cell(State.QUANTIZATION), test)

    def _flag(self, m: Machine, name: str) -> Guard | None:
        bits = {"is_loaded_in_8bit": (8,), "is_loaded_in_4bit": (4,)}.get(name)
        if bits or name in ("is_quantized", "quantization_method", "hf_quantizer"):
            return self._is_quantized(m, *(bits or (4, 8, None)))
        return None

    def _inspect_map(self, m: Machine, name: str) -> None:
        if name in ("hf_device_map", "_hf_hook"):
            m.write(self, State.MAP_INSPECTED, Inspection(m.path))

    def has_attribute(self, m: Machine, name: str) -> Guard:
        self._inspect_map(m, name)
        return self._flag(m, name) or super().has_attribute(m, name)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        self._inspect_map(m, name)
        if name == "device":
            return device_of(m, m.narrow(self.placement), self)
        if name == "dtype":
            return DType()
        if name in _NOT_LAYERS:
            return m.external_symbol(f"<{name} of {self.serial}>")
        if flag := self._flag(m, name):
            return m.boolean(flag) if name.startswith("is_") else m.either(flag, Definite(), NONE)
        return super().inherited_attribute(m, name)

    def forward(self, m: Machine, call: Call, generates: bool = False) -> Value:
        name = next((name for name in _FIRST_INPUTS if name in call.keywords), None)
        # With many releases of bitsandbytes, a quantized model gets hooks that move its inputs.
        with m.assuming(
            m.when(self.cell(State.QUANTIZATION), lambda value: -certainty(isinstance(value, Quantization)))
        ):
            placement = meet(
                m, [as_input(self, call), argument(m, call, 0, name)], call.site, generates, pretrained=True
            )
        if self.cell(State.QUANTIZATION) is not ABSENT:
            return UNKNOWN
        gradient = UNTRACKED if generates else through_weights(m, self.cell(State.GRADIENT), [], call.site)
        dtype = UNKNOWN if generates else outside_autocast(m, state_of(m, self, State.DTYPE))
        return holding(
            Tensor(m, placement, dtype=dtype, gradient=gradient, operation=Operation("model", call.site)),
            is_tensor=True,
        )

    def unknown_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "generate":
            return UNKNOWN if self.cls and self.cls.find(m, "forward") else self.forward(m, call, generates=True)
        if name.startswith("get_"):
            return Symbol(self.unseen)
        if name == "dequantize":
            m.write(self, State.QUANTIZATION, ABSENT)
        return super().unknown_method(m, name, call)


def from_config(m: Machine, cls: Class | None, call: Call) -> Pretrained:
    return Pretrained(m, cls, call.site, new_weights(m, Call(call.site)))


def from_pretrained(m: Machine, cls: Class | None, call: Call) -> Pretrained:
    quantization = quantization_of(m, call)
    unmapped = default_placement(m, call.site, "the model is loaded on the CPU")
    is_ordinary = m.logic.all_of(
        m.when(quantization, lambda value: certainty(value is ABSENT)),
        certainty("tp_plan" not in call.keywords),
        *(m.when(world(m).cell(key), lambda value: certainty(value is ABSENT)) for key in _LOADING_CONTEXTS),
    )
    model = Pretrained(m, cls, call.site, m.either(is_ordinary, unmapped, UNKNOWN))
    model.cells[State.QUANTIZATION] = quantization
    model.cells[State.MODE] = UNKNOWN  # it starts in evaluation mode
    if quantization is ABSENT:
        dtype = call.keywords.get("dtype") or call.argument(None, "torch_dtype")
        model.cells[State.DTYPE] = typed(m, dtype, call.site, UNKNOWN)
        model.cells[State.GRADIENT] = leaf(Note(call.site, "these weights require a gradient"))
    dispatch(m, model, call.argument(None, "device_map"), call, call.site_of(None, "device_map"))
    return model


@dataclass(frozen=True)
class PipelinePlacedTwice(Event):
    """`pipeline` is given a device, and a model that a map has placed."""

    device_guard: Guard
    mapped: Sequence[Mapped]


@models("transformers.pipeline")
def _pipeline(m: Machine, call: Call) -> Value:
    device = call.keywords.get("device", NONE)
    is_given = m.when(device, lambda each: NEVER if each is ABSENT else -(each.compare(m, "is", NONE) or NEVER))
    mapped = [
        each._replace(guard=m.logic.both(guard, each.guard))
        for guard, model in cases(m, call.argument(1, "model"), Module)
        for each in mapped_members(m, model.members(m))
    ]
    for guard, strategy in cases(m, call.argument(None, "device_map"), Const):
        if strategy.value in STRATEGIES:
            trace = (Note(call.site_of(None, "device_map") or call.site, "may spread the layers over several devices"),)
            mapped.append(Mapped(guard, Dispatch(trace, f'`device_map="{strategy.value}"`', True), "itself", ()))
    m.emit(PipelinePlacedTwice(m.scene(call.site), is_given, mapped))
    return UNKNOWN.call(m, call)
