"""Models from transformers."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Value, certainty, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.facts.big_models import Inspection, Quantization
from torchlint.library.facts.devices import default_placement
from torchlint.library.facts.dtypes import outside_autocast
from torchlint.library.facts.gradients import UNTRACKED, Operation, leaf
from torchlint.library.facts.lookup import state_of
from torchlint.library.nn.modules import Module
from torchlint.library.nn.weights import as_input, new_weights
from torchlint.library.packages.device_maps import STRATEGIES, apply_device_map
from torchlint.library.packages.quantization import quantization_of
from torchlint.library.tensor.autograd import through_weights
from torchlint.library.tensor.devices import device_of
from torchlint.library.tensor.dtypes import DType, typed
from torchlint.library.tensor.operands import input_of, meet
from torchlint.library.tensor.tensors import Tensor, holding
from torchlint.library.tensor.unseen_results import model_output, placement_of_data

_LOADING_CONTEXTS = (State.DEFAULT_DEVICE, State.EMPTY_WEIGHTS)
_FIRST_INPUTS = ("input_ids", "inputs", "pixel_values")
_NOT_LAYERS = ("config", "generation_config", "name_or_path", "training")


def is_model_class(name: str) -> bool:
    return spec_of(name).instance == "pretrained model"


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
        given = input_of(m, call, 0, name)
        if given.placement is UNKNOWN:
            first = call.argument(0, name) if name or call.positional else next(iter(call.unseen_keywords), UNKNOWN)
            given = given._replace(placement=placement_of_data(m, first))
        # With many releases of bitsandbytes, a quantized model gets hooks that move its inputs.
        with m.assuming(
            m.when(self.cell(State.QUANTIZATION), lambda value: -certainty(isinstance(value, Quantization)))
        ):
            placement = meet(m, "generate" if generates else "model", [as_input(self, call), given], call.site)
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
            is_its_own = self.cls and self.cls.find(m, "forward")
            return model_output(m, call) if is_its_own else self.forward(m, call, generates=True)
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
        dtype = call.keywords.get("dtype") or call.named("torch_dtype")
        model.cells[State.DTYPE] = typed(m, dtype, call.site, UNKNOWN)
        model.cells[State.GRADIENT] = leaf(Note(call.site, "these weights require a gradient"))
    apply_device_map(m, model, call.named("device_map"), call, call.site_named("device_map"))
    return model


def mapped_by_strategy(m: Machine, call: Call) -> Value | None:
    """`from_pretrained(device_map="auto")` is evidence on any class."""
    device_map = call.keywords.get("device_map", NONE)
    if not any(isinstance(each, Const) and each.value in STRATEGIES for each in options(device_map)):
        return None
    model = from_pretrained(m, None, call)
    model.forget_placement(m)
    model.cells[State.QUANTIZATION] = UNKNOWN
    return model


def register(registry: Registry) -> None:
    registry.family(lambda m, spec, call: from_config(m, None, call), "model from config")
    registry.family(lambda m, spec, call: from_pretrained(m, None, call), "pretrained model")
    registry.instance(lambda m, cls, spec, site: Pretrained(m, cls, site), "pretrained model")
