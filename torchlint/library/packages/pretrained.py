"""Models from transformers."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import (
    ABSENT,
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Const,
    Definite,
    Value,
    certainty,
    is_none,
    options,
)
from torchlint.flow.values.classes import Class
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Assigned, Called
from torchlint.library.facts.big_models import Inspection, Quantization
from torchlint.library.facts.devices import default_placement
from torchlint.library.facts.dtypes import outside_autocast
from torchlint.library.facts.fine_tuning import Architecture, Tuning
from torchlint.library.facts.gradients import UNTRACKED, Operation, leaf
from torchlint.library.facts.lookup import state_of
from torchlint.library.nn.modules import Module, known_module
from torchlint.library.nn.weights import as_input, new_weights
from torchlint.library.packages.device_maps import STRATEGIES, apply_device_map
from torchlint.library.packages.hub import architecture_of_class, known_checkpoint
from torchlint.library.packages.quantization import quantization_of
from torchlint.library.packages.tokenizers import Tokenizer
from torchlint.library.tensor.autograd import through_weights
from torchlint.library.tensor.devices import device_of
from torchlint.library.tensor.dtypes import DType, typed
from torchlint.library.tensor.operands import input_of, meet
from torchlint.library.tensor.tensors import Tensor, holding
from torchlint.library.tensor.unseen_results import model_output, placement_of_data
from torchlint.source import tree

_LOADING_CONTEXTS = (State.DEFAULT_DEVICE, State.EMPTY_WEIGHTS)
_FIRST_INPUTS = ("input_ids", "inputs", "pixel_values")
_AS_LOADED = (Tuning.LAYERS, Tuning.OWN_VOCABULARY, Tuning.OWN_CONFIG)
LOSS_USED = "use a missing loss"  # the name of a `Called` for any method or operator of a `MissingLoss`
_NOT_LAYERS = ("config", "generation_config", "name_or_path", "training")


def is_model_class(name: str) -> bool:
    return spec_of(name).instance == "pretrained model"


class Origin(NamedTuple):
    """How one of the library's own classes was loaded."""

    head: str | None = None
    checkpoint: Value = UNKNOWN
    may_be_remote: bool = True  # its code may come with the checkpoint


class MissingLoss(Value):
    """The `loss` of a run without labels, which is None."""

    __slots__ = ("run",)

    def __init__(self, run: Site) -> None:
        self.run = run

    def truth(self, m: Machine) -> Guard:
        return NEVER

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return ALWAYS if is_none(other) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        return NEVER

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return NEVER

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        publish(m, Called(LOSS_USED, call, self))
        return UNKNOWN.call_method(m, name, call)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        return None if operator in ("==", "!=") else self.call_method(m, operator, Call(site, is_written=False))


class Pretrained(Module):
    __slots__ = ("origin",)

    def __init__(self, m: Machine, cls: Class | None, site: Site, placement: Value | None = None) -> None:
        super().__init__(m, cls, site, placement)
        self.origin = Origin()

    def forget(self, m: Machine) -> None:
        super().forget(m)
        self.forget_setup(m, *_AS_LOADED)

    def forget_setup(self, m: Machine, *keys: Tuning) -> None:
        for key in keys:
            if self.cell(key) is not ABSENT:
                m.overwrite(self, key, ABSENT)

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
        if name == "config":
            self.forget_setup(m, Tuning.OWN_CONFIG)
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
        output = UNKNOWN if self.cell(State.QUANTIZATION) is not ABSENT else self._output(m, call, placement, generates)
        if not generates and self._gives_no_loss(m, call):
            output = m.identified(output)
            assert isinstance(output, Symbol)
            output.cells["loss"] = output.cells["item", "loss"] = MissingLoss(call.site)
        return output

    def _gives_no_loss(self, m: Machine, call: Call) -> bool:
        if self.origin.head in (None, "none") or self.origin.may_be_remote or State.HOOKED in self.cells:
            return False
        spread = {mapping for mapping, _ in call.spread_from.values()}
        unlabelled = [each for each in spread if isinstance(each, Dict) and "labels" in each.lacks]
        is_all_seen = len(call.unseen_keywords) <= len(unlabelled) and not call.unseen_positional
        is_unpatched = "forward" not in self.cells
        return is_all_seen and is_unpatched and len(call.positional) <= 2 and "labels" not in call.keywords

    def _output(self, m: Machine, call: Call, placement: Value, generates: bool) -> Value:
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


def _built(m: Machine, spec: Spec, call: Call) -> Value:
    return _with_origin(m, from_config(m, None, call), spec, call, UNKNOWN)


def _loaded(m: Machine, spec: Spec, call: Call) -> Value:
    checkpoint = call.argument(0, "pretrained_model_name_or_path", UNKNOWN)
    model = _with_origin(m, from_pretrained(m, None, call), spec, call, checkpoint)
    if "ignore_mismatched_sizes" not in call.keywords:
        model.cells[Tuning.OWN_VOCABULARY] = TRUE
    if call.named("config") is ABSENT and "pad_token_id" not in call.keywords:
        model.cells[Tuning.OWN_CONFIG] = TRUE
    return model


def _with_origin(m: Machine, model: Pretrained, spec: Spec, call: Call, checkpoint: Value) -> Pretrained:
    cls = spec.name.split(".")[1]

    def architecture(name: Value) -> Value:
        known = known_checkpoint(name) if cls.startswith("Auto") else None
        found = known.architecture if known else architecture_of_class(cls)
        return Architecture(found, Note(call.site, f"this is a {found} model")) if found else ABSENT

    trusts = call.keywords.get("trust_remote_code", FALSE)
    model.origin = Origin(spec.head, checkpoint, cls.startswith("Auto") and m.constant(trusts) is not False)
    model.cells[Tuning.LAYERS] = m.replace(checkpoint, architecture)
    return model


def pretrained_members(m: Machine, model: Value) -> list[tuple[Guard, Pretrained]]:
    """The model itself, or what it wraps."""
    return [
        (m.logic.both(guard, when), found)
        for guard, each in m.alternatives(model)
        if isinstance(each, Module)
        for when, found in (
            [(ALWAYS, each)] if isinstance(each, Pretrained) else pretrained_members(m, each.wrapped or UNKNOWN)
        )
    ]


def _resized(m: Machine, event: Called) -> None:
    size = m.narrow(event.call.argument(0, "new_num_tokens"))
    owner = size.parent if isinstance(size, Symbol) else None
    if isinstance(owner, Tokenizer) and size is owner.cells.get("vocab_size"):
        return  # that leaves out the added tokens
    if _is_the_length_of_a_tokenizer(m, event.call) and Tuning.ADDED_TOKENS not in world(m).cells:
        return  # that has no room for those which are added later
    for _, model in pretrained_members(m, known_module(event.receiver or UNKNOWN) or UNKNOWN):
        model.forget_setup(m, Tuning.OWN_VOCABULARY)


def _is_the_length_of_a_tokenizer(m: Machine, resize: Call) -> bool:
    match [each.value for each in resize.written]:
        case [tree.Call(tree.Name("len"), [tree.Argument(tree.Name() as measured)])]:
            return isinstance(m.evaluate(measured), Tokenizer)
    return False


def _assigned(m: Machine, event: Assigned) -> None:
    """A layer, or its weights, may be replaced."""
    if not isinstance(event.value, Const):
        for _, model in pretrained_members(m, known_module(event.owner) or UNKNOWN):
            model.forget_setup(m, *_AS_LOADED)


def _layer_added(m: Machine, event: Called) -> None:
    _assigned(m, Assigned(event.name, event.receiver or UNKNOWN, UNKNOWN, event.call.site))


def register(registry: Registry) -> None:
    registry.family(_built, "model from config")
    registry.family(_loaded, "pretrained model")
    registry.on(Called, _resized, "resize_token_embeddings")
    registry.on(Called, _layer_added, "add_module", "register_module", "set_input_embeddings")
    registry.on(Assigned, _assigned)
    registry.instance(lambda m, cls, spec, site: Pretrained(m, cls, site), "pretrained model")
