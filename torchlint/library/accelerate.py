"""accelerate, and the trainers that are built on it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Definite, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.autograd import backward
from torchlint.library.data import Loader
from torchlint.library.device_maps import InferredMap, dispatch
from torchlint.library.devices import as_device, placed
from torchlint.library.events import TrainingPrepared
from torchlint.library.modules import Module
from torchlint.library.moves import mapped_members
from torchlint.library.optimizers import HalfParametersScaled, Optimizer
from torchlint.library.parallel import spread_over_processes
from torchlint.library.places import META, Placement, Quantization, cases
from torchlint.library.pretrained import Pretrained
from torchlint.library.roles import IS_DEVICE
from torchlint.library.tensors import Tensor, as_tensors, holding
from torchlint.library.timeline import Act, record
from torchlint.library.traits import Gradient, KnownDType, state_of
from torchlint.library.unknowns import as_module
from torchlint.library.world import State, models, world
from torchlint.library.wrappers import placed_by_a_framework
from torchlint.source import tree

_ABOUT_SEVERAL_PROCESSES = ("num_processes", "process_index", "local_process_index", "split_between_processes")
_LEAVES_ITS_ARGUMENTS = ("backward", "print", "log", "clip_grad_norm_", "accumulate", "gather", "save")


@dataclass(frozen=True)
class QuantizedModelTrained(Event):
    """A Trainer gets a quantized model with no adapter."""

    guard: Guard
    quantization: Quantization


class _EmptyWeights(Definite):
    __slots__ = ()

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        note = Note(site, "parameters that are made in this block are placeholders with no data")
        return world(m).setting(m, State.EMPTY_WEIGHTS, Placement(META, (note,), chosen=True))


@models("accelerate.init_empty_weights")
def _init_empty_weights(m: Machine, call: Call) -> Value:
    return _EmptyWeights()


@models("accelerate.infer_auto_device_map")
def _infer_map(m: Machine, call: Call) -> Value:
    return InferredMap(call.site)


def _dispatched(m: Machine, call: Call, position: int) -> Value:
    model = call.argument(0, "model", default=UNKNOWN)

    def place(option: Value) -> Value:
        module = as_module(m, option, call.site) if isinstance(option, Symbol) else option
        if isinstance(module, Module):
            module.forget_placements(m)
            dispatch(m, module, call.argument(position, "device_map"), call, call.site_of(position, "device_map"))
        return option

    return m.each(m.identified(model), place)


@models("accelerate.dispatch_model")
def _dispatch_model(m: Machine, call: Call) -> Value:
    source, node = call.site
    tests = (each.test for each in source.ancestors(node) if isinstance(each, tree.If))
    if any("hf_device_map" in source.mentions(test) for test in tests):
        return UNKNOWN.call(m, call)  # it places anew a model that has a map already, and leaves others alone
    return _dispatched(m, call, 1)


@models("accelerate.load_checkpoint_and_dispatch")
def _load_and_dispatch(m: Machine, call: Call) -> Value:
    return _dispatched(m, call, 2)


@models("accelerate.hooks.remove_hook_from_module", "accelerate.hooks.remove_hook_from_submodules")
def _remove_hooks(m: Machine, call: Call) -> Value:
    for guard, option in m.alternatives(call.argument(0, "module")):
        module = option.cells.get(State.AS_MODULE) if isinstance(option, Symbol) else option
        with m.assuming(guard):
            for _, member, _ in module.members(m) if isinstance(module, Module) else ():
                m.write(member, State.DISPATCH, ABSENT)
    return UNKNOWN.call(m, call)


def prepare_for_training(m: Machine, model: Value, call: Call) -> None:
    for guard, module in cases(m, model, Module):
        with m.assuming(guard):
            members = module.members(m)
            quantized = [
                (m.logic.both(member.guard, when), quantization)
                for member in members
                for when, quantization in cases(m, member.value.cell(State.QUANTIZATION), Quantization)
            ]
            # accelerate reads the map off the model that it is given, and only a wrapper hands that on.
            mapped = [each for each in mapped_members(m, members) if each.relation != "parent"]
            m.emit(TrainingPrepared(m.scene(call.site), mapped, quantized))


def trainer(m: Machine, call: Call) -> Value:
    model = call.argument(0, "model")
    prepare_for_training(m, model, call)
    spread_over_processes(m, model, call.site, None)
    trains = "train" in call.site.source.mentions()
    has_adapter = "peft_config" in call.keywords or bool(call.unseen_keywords)
    for guard, base in cases(m, model, Pretrained) if not has_adapter else ():
        if base.is_unmodified and State.EXTENDED not in base.cells:
            for when, quantization in cases(m, base.cell(State.QUANTIZATION), Quantization):
                m.emit(QuantizedModelTrained(m.scene(call.site), m.logic.both(guard, when), quantization))
            for settings_guard, settings in cases(m, call.argument(1, "args"), _TrainingArguments) if trains else ():
                _notice_half_precision(m, base, guard, m.logic.both(settings_guard, settings.scales), call.site)
    return UNKNOWN.call(m, call)


def _notice_half_precision(m: Machine, model: Module, guard: Guard, scales: Guard, site: Site) -> None:
    for when, dtype in (
        cases(m, model.cell(State.DTYPE), KnownDType) if isinstance(model.cell(State.GRADIENT), Gradient) else ()
    ):
        if dtype.name == "float16":
            m.emit(HalfParametersScaled(m.scene(site), m.logic.both(guard, when), scales, dtype))


class _TrainingArguments(Symbol):
    __slots__ = ("scales",)

    def __init__(self, scales: Guard) -> None:
        super().__init__()
        self.scales = scales


@models("transformers.TrainingArguments", "transformers.Seq2SeqTrainingArguments", "trl.SFTConfig")
def _training_arguments(m: Machine, call: Call) -> Value:
    is_plain = not call.unseen_keywords and not {"deepspeed", "fsdp"} & call.keywords.keys()
    return _TrainingArguments(m.truth(call.keywords.get("fp16", FALSE)) if is_plain else NEVER)


class Trainer(Instance):
    """A project's subclass of a trainer."""

    __slots__ = ()

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        return trainer(m, call) if name == "__init__" else super().inherited_method(m, name, call)


class _Accelerator(Symbol):
    __slots__ = ("expects_several_processes", "places")

    def __init__(self, places: bool) -> None:
        super().__init__()
        self.places = places
        self.expects_several_processes = False
        self.excluded = (None,)
        device = self.cells["device"] = Symbol()
        device.excluded = (None,)
        IS_DEVICE.learn(device)

    def attribute(self, m: Machine, name: str) -> Value:
        if name in _ABOUT_SEVERAL_PROCESSES:
            self.expects_several_processes = True
        return self.cell(name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in _ABOUT_SEVERAL_PROCESSES:
            self.expects_several_processes = True
        if name == "backward":
            backward(m, state_of(m, as_tensors(m, call.argument(0, "loss"), True), State.GRADIENT), None, call, 2)
        if name == "clip_grad_norm_":
            record(m, Act.CLIP, call.site, name="accelerate")
        if name in _LEAVES_ITS_ARGUMENTS:
            return UNKNOWN
        if name not in ("prepare", "prepare_model"):
            return super().call_method(m, name, call)
        for value in call.positional:
            prepare_for_training(m, value, call)
            spread_over_processes(m, value, call.site, self)
        m.escape(*call.values())
        prepared = [m.each(value, lambda each: self._prepared(m, each, call)) for value in call.positional]
        if call.unseen_positional or not prepared:
            return UNKNOWN
        return Seq(m, "tuple", prepared) if len(prepared) > 1 else prepared[0]

    def _prepared(self, m: Machine, value: Value, call: Call) -> Value:
        if isinstance(value, Optimizer):
            return value
        if not self.places or call.keywords:
            return UNKNOWN
        device = as_device(m, self.cell("device"), "prepare", call)
        placement = placed(m, device, call.site, "this puts it on the accelerator's device", UNKNOWN)
        if isinstance(value, Loader):
            return holding(Tensor(m, placement))
        return placed_by_a_framework(m, value, placement, call.site)


@models("accelerate.Accelerator")
def _accelerator(m: Machine, call: Call) -> Value:
    return _Accelerator(places=call.argument(0, "device_placement") is ABSENT)
