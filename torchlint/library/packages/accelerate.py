"""accelerate: empty weights, dispatching, and the `Accelerator`."""

from __future__ import annotations

from contextlib import AbstractContextManager

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import ALWAYS
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Value, certainty, is_none
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Detail, record
from torchlint.library.core.world import State, publish, world
from torchlint.library.distributed.ranks import is_main_process, process_index, world_size
from torchlint.library.events import Called
from torchlint.library.facts.devices import META, Placement
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.roles import IS_DEVICE
from torchlint.library.nn.modules import Module, as_module
from torchlint.library.nn.wrappers import placed_by_a_framework
from torchlint.library.packages.device_maps import InferredMap, apply_device_map
from torchlint.library.tensor.autograd import backward
from torchlint.library.tensor.devices import as_device, placed
from torchlint.library.tensor.tensors import Tensor, as_tensors, holding
from torchlint.library.training.data_loaders import Loader
from torchlint.library.training.optimizers import Optimizer

_ABOUT_SEVERAL_PROCESSES = ("num_processes", "process_index", "local_process_index", "split_between_processes")
_RANKS = {
    **dict.fromkeys(("is_main_process", "process_index"), "RANK"),
    **dict.fromkeys(("is_local_main_process", "local_process_index"), "LOCAL_RANK"),
}
_WAIT_FOR_ALL = ("wait_for_everyone", "gather", "gather_for_metrics", "reduce", "pad_across_processes")
_GATHER_SHARDS = ("get_state_dict", "save_state", "save_model")


class _EmptyWeights(Definite):
    __slots__ = ()

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        note = Note(site, "parameters that are made in this block are placeholders with no data")
        return world(m).setting(m, State.EMPTY_WEIGHTS, Placement(META, (note,), chosen=True))


def _init_empty_weights(m: Machine, call: Call) -> Value:
    return _EmptyWeights()


def _infer_map(m: Machine, call: Call) -> Value:
    return InferredMap(call.site)


def _dispatched(m: Machine, call: Call) -> Value:
    model = call.argument(0, "model", default=UNKNOWN)

    def place(option: Value) -> Value:
        module = as_module(m, option, call.site) if isinstance(option, Symbol) else option
        if isinstance(module, Module):
            module.forget_placements(m)
            apply_device_map(m, module, call.named("device_map"), call, call.site_named("device_map"))
        return option

    return m.each(m.identified(model), place)


def _dispatch_model(m: Machine, call: Call) -> Value:
    if any(test.accesses("hf_device_map") for test in call.site.tests):
        return UNKNOWN.call(m, call)  # it places anew a model that has a map already, and leaves others alone
    return _dispatched(m, call)


def _remove_hooks(m: Machine, call: Call) -> Value:
    for guard, option in m.alternatives(call.argument(0, "module")):
        module = option.cells.get(State.AS_MODULE) if isinstance(option, Symbol) else option
        with m.assuming(guard):
            for _, member, _ in module.members(m) if isinstance(module, Module) else ():
                m.write(member, State.DISPATCH, ABSENT)
    return UNKNOWN.call(m, call)


class Accelerator(Symbol):
    __slots__ = ("accumulates", "expects_several_processes", "places", "shards")

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__()
        self.places = call.argument(0, "device_placement") is ABSENT
        self.shards = m.when(call.keywords.get("fsdp_plugin", NONE), lambda each: certainty(not is_none(each)))
        batches = call.keywords.get("gradient_accumulation_steps", Const(1))
        self.accumulates = m.when(batches, lambda each: certainty(m.constant(each) != 1))
        self.expects_several_processes = False
        self.excluded = (None,)
        device = self.cells["device"] = Symbol()
        device.excluded = (None,)
        IS_DEVICE.learn(device)

    def attribute(self, m: Machine, name: str) -> Value:
        if name in _ABOUT_SEVERAL_PROCESSES:
            self.expects_several_processes = True
        if name in _RANKS:
            return is_main_process(m, _RANKS[name]) if name.startswith("is_") else process_index(m, _RANKS[name])
        return world_size(m) if name == "num_processes" else self.cell(name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in _ABOUT_SEVERAL_PROCESSES:
            self.expects_several_processes = True
        if name == "backward":
            loss = as_tensors(m, call.argument(0, "loss"), is_required=True)
            publish(m, Called(name, Call(call.site, is_written=False), loss))
            backward(m, state_of(m, loss, State.GRADIENT), None, call, 2)
        if name == "clip_grad_norm_":
            record(m, Act.CLIP, call.site, detail=Detail.BY_FRAMEWORK)
        if name in _WAIT_FOR_ALL or name in _GATHER_SHARDS:
            with m.assuming(ALWAYS if name in _WAIT_FOR_ALL else self.shards):
                record(m, Act.COLLECTIVE, call.site, name=name)
        if name == "accumulate":
            publish(m, Called(name, call, self))
        if spec_of(f"accelerate.Accelerator.{name}").arguments == "unchanged":
            return UNKNOWN
        if name not in ("prepare", "prepare_model"):
            return super().call_method(m, name, call)
        publish(m, Called(name, call, self))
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


def register(registry: Registry) -> None:
    registry.function(_init_empty_weights, "accelerate.init_empty_weights")
    registry.function(_infer_map, "accelerate.infer_auto_device_map")
    registry.function(_dispatch_model, "accelerate.dispatch_model")
    registry.function(_dispatched, "accelerate.load_checkpoint_and_dispatch")
    registry.function(
        _remove_hooks, "accelerate.hooks.remove_hook_from_module", "accelerate.hooks.remove_hook_from_submodules"
    )
    registry.function(Accelerator, "accelerate.Accelerator")
