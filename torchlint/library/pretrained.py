"""Models from transformers: `from_pretrained`, its `device_map`, and its quantization."""

from __future__ import annotations

import re

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class
from torchlint.flow.containers import Dict
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT, FALSE, NONE, UNKNOWN, Const, Definite, Symbol, Value, certainty, is_none
from torchlint.library.devices import Device, DType, as_device, device_of, placed
from torchlint.library.layers import as_input, new_weights
from torchlint.library.modules import Module
from torchlint.library.moves import Inspection
from torchlint.library.operands import argument, meet
from torchlint.library.places import DISPATCHED, Dispatch, Placement, Quantization, default_placement
from torchlint.library.world import State, models, world
from torchlint.source import tree

STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")

_MODEL_CLASS = re.compile(r"AutoModel\w*|\w+Model|\w+For[A-Z]\w+|\w+ModelWith\w+")
_NOT_A_MODEL = re.compile(r"TF|Flax|DataCollator|.*(Config|Output|Processor)")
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
        meet(m, [as_input(self, call), argument(m, call, 0, name)], call.site, generates, pretrained=True)
        return UNKNOWN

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
    dispatch(m, model, call.argument(None, "device_map"), call, call.site_of(None, "device_map"))
    return model


_LOADING_CONTEXTS = (State.DEFAULT_DEVICE, State.EMPTY_WEIGHTS)


def dispatch(m: Machine, model: Module, device_map: Value, call: Call, written: Site | None) -> None:
    """Applies a `device_map` argument to the model."""
    for guard, option in m.alternatives(device_map):
        if option is not ABSENT and not is_none(option):
            with m.assuming(guard):
                mapped, placement = _read_map(m, option, call, written)
                for _, member, _ in model.members(m):
                    m.write(member, State.PLACEMENT, placement)
                m.write(model, State.DISPATCH, mapped)


def _read_map(m: Machine, device_map: Value, call: Call, written: Site | None) -> tuple[Value, Value]:
    site = _argument_site(written) or call.site
    if isinstance(device_map, InferredMap) or (isinstance(device_map, Const) and device_map.value in STRATEGIES):
        name = f'`device_map="{device_map.value}"`' if isinstance(device_map, Const) else "an inferred device map"
        trace = (*_origin(device_map, site), Note(site, "may spread the layers over GPUs, CPU and disk"))
        is_usual = isinstance(device_map, Const) and "max_memory" not in call.keywords
        is_usual = is_usual and m.constant(device_map) != "balanced_low_0"
        return Dispatch(trace, name, may_spread=True, may_offload=True, prefers_first_gpu=is_usual), Placement(
            DISPATCHED, trace, chosen=True
        )
    targets = list(device_map.entries.values()) if isinstance(device_map, Dict) else [device_map]
    if (isinstance(device_map, Dict) and device_map.is_open) or not targets:
        return UNKNOWN, UNKNOWN
    if len(targets) == 1:
        return _single_device(m, targets[0], call, site, written)
    names = {str(m.constant(target)).removeprefix("cuda:") for target in targets if m.constant(target) is not UNKNOWN}
    if len(names) < 2:
        return UNKNOWN, UNKNOWN
    offloads = bool(names & {"cpu", "disk"})
    trace = (Note(site, "offloads some of the layers" if offloads else "spreads the layers over several GPUs"),)
    return Dispatch(trace, "a map over several devices", may_spread=True, may_offload=offloads), UNKNOWN


def _single_device(m: Machine, target: Value, call: Call, site: Site, written: Site | None) -> tuple[Value, Value]:
    def describe(option: Value) -> Value:
        if not (isinstance(option, Const) and option.value == "cuda") and not (
            isinstance(option, Device) and option.lacks_index
        ):
            return UNKNOWN
        trace = (*_origin(option, site), Note(site, "maps the model to a GPU with no index"))
        is_literal = (
            written is not None
            and not _origin(option, site)
            and not isinstance(written.node, tree.Name | tree.Attribute)
            and target is option
        )
        return Dispatch(trace, '`device_map="cuda"`', lacks_index=True, written=written if is_literal else None)

    # An unknown map may be a strategy, so it says nothing about the device.
    known = m.replace(target, lambda each: Const("?") if type(each) is Symbol or each is UNKNOWN else each)
    placement = placed(m, as_device(m, known, "device_map", call), site, "the model is loaded on {}", UNKNOWN)
    return m.replace(target, describe), placement


def _argument_site(value: Site | None) -> Site | None:
    return value and value.at(value.source.parents[value.node])


def _origin(value: Value, use: Site) -> Trace:
    """Where a setting comes from, unless it is written in the argument itself."""
    trace = value.trace if isinstance(value, Const | InferredMap) else ()
    is_inside = (
        trace and trace[0].site.source is use.source and use.node.start <= trace[0].site.node.start < use.node.end
    )
    return () if is_inside else trace


class InferredMap(Definite):
    __slots__ = ("trace",)

    def __init__(self, site: Site) -> None:
        self.trace: Trace = (Note(site, "this map depends on the memory that is free"),)


class _QuantizationConfig(Definite):
    __slots__ = ("quantization",)

    def __init__(self, quantization: Value) -> None:
        self.quantization = quantization


def _bits(m: Machine, call: Call, positions: tuple[int | None, int | None]) -> Value:
    result: Value = ABSENT
    for position, bits in zip(positions, (8, 4), strict=True):
        name = f"load_in_{bits}bit"
        flag = call.argument(position, name, default=FALSE)
        site = _argument_site(call.site_of(position, name)) or call.site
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
