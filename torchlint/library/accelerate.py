"""accelerate, and the trainers that are built on it."""

from __future__ import annotations

from contextlib import AbstractContextManager

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Instance
from torchlint.flow.containers import Seq
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import ABSENT, UNKNOWN, Definite, Value
from torchlint.library.device_maps import InferredMap, dispatch
from torchlint.library.events import TrainingPrepared
from torchlint.library.modules import Module
from torchlint.library.moves import mapped_members
from torchlint.library.optimizers import Optimizer
from torchlint.library.places import META, Placement, Quantization, facts
from torchlint.library.unknowns import as_module
from torchlint.library.world import State, models, world

_LEAVES_ITS_ARGUMENTS = ("backward", "print", "log", "clip_grad_norm_", "accumulate", "gather", "save")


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
    return _dispatched(m, call, 1)


@models("accelerate.load_checkpoint_and_dispatch")
def _load_and_dispatch(m: Machine, call: Call) -> Value:
    return _dispatched(m, call, 2)


@models("accelerate.hooks.remove_hook_from_module", "accelerate.hooks.remove_hook_from_submodules")
def _remove_hooks(m: Machine, call: Call) -> Value:
    for guard, module in facts(m, call.argument(0, "module"), Module):
        with m.assuming(guard):
            for _, member, _ in module.members(m):
                m.write(member, State.DISPATCH, ABSENT)
    return UNKNOWN.call(m, call)


def prepare_for_training(m: Machine, model: Value, call: Call) -> None:
    for guard, module in facts(m, model, Module):
        with m.assuming(guard):
            members = module.members(m)
            quantized = [
                (m.logic.both(member.guard, when), quantization)
                for member in members
                for when, quantization in facts(m, member.value.cell(State.QUANTIZATION), Quantization)
            ]
            # accelerate reads the map off the model that it is given, and only a wrapper hands that on.
            mapped = [each for each in mapped_members(m, members) if each.relation != "parent"]
            m.emit(TrainingPrepared(m.scene(call.site), mapped, quantized))


def trainer(m: Machine, call: Call) -> Value:
    prepare_for_training(m, call.argument(0, "model"), call)
    return UNKNOWN.call(m, call)


class Trainer(Instance):
    """A project's subclass of a trainer."""

    __slots__ = ()

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        return trainer(m, call) if name == "__init__" else super().inherited_method(m, name, call)


class _Accelerator(Symbol):
    __slots__ = ()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in _LEAVES_ITS_ARGUMENTS:
            return UNKNOWN
        if name not in ("prepare", "prepare_model"):
            return super().call_method(m, name, call)
        for value in call.positional:
            prepare_for_training(m, value, call)
        m.escape(*call.values())
        prepared = [value if isinstance(value, Optimizer) else UNKNOWN for value in call.positional]
        return Seq(m, "tuple", prepared) if len(prepared) > 1 and not call.unseen_positional else UNKNOWN


@models("accelerate.Accelerator")
def _accelerator(m: Machine, call: Call) -> Value:
    accelerator = _Accelerator()
    accelerator.excluded = (None,)
    return accelerator
