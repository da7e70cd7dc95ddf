"""The process group, and the calls that every process has to make."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import ALWAYS
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Const, Value, certainty
from torchlint.flow.values.external import External
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import State, world
from torchlint.library.distributed.ranks import given_as_rank
from torchlint.library.events import Called
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.training.staleness import IS_SHARDED

START = "torch.distributed.init_process_group"


def _start(m: Machine, call: Call) -> Value:
    def named(backend: Value) -> Value:
        name = backend.value if isinstance(backend, Const) else None
        return Const(name, call.site, why="NCCL works on GPU tensors only")

    m.write(world(m), State.BACKEND, m.replace(call.argument(0, "backend"), named))
    m.write(world(m), State.GROUP, TRUE)
    given_as_rank(m, call.named("rank"))
    return UNKNOWN


def _collective(m: Machine, spec: Spec, call: Call) -> Value:
    if call.named("group") is ABSENT:
        record(m, Act.COLLECTIVE, call.site, name=spec.short_name)
    if spec.parameters[:1] == ("object_list",):  # it fills in that list
        m.escape(*call.values())
    return UNKNOWN


def _on_shards(m: Machine, spec: Spec, call: Call) -> Value:
    """It gathers what FSDP has spread. `fully_shard` leaves the parts where they are, unless asked for the whole."""
    model, settings = m.narrow(call.argument(0, spec.parameters[0])), call.site_named("options")
    wants_the_whole = settings is not None and settings.code.passes("full_state_dict")
    is_in_place = isinstance(model, Module) and State.SHARDED in model.cells and wants_the_whole
    with m.assuming(ALWAYS if is_in_place else m.when(model, lambda each: certainty(IS_SHARDED.holds(each)))):
        record(m, Act.COLLECTIVE, call.site, name=spec.short_name)
    return UNKNOWN.call(m, call)


def _asked_for_whole_weights(m: Machine, event: Called) -> None:
    """That shows an unknown model to be sharded."""
    kind = m.narrow(event.call.argument(1, "state_dict_type"))
    if isinstance(kind, External) and kind.name.endswith(".FULL_STATE_DICT"):
        for _, model in cases(m, event.call.argument(0, "module"), Symbol):
            IS_SHARDED.learn(model)


def _method_called(m: Machine, event: Called) -> None:
    if IS_SHARDED.holds(event.receiver) or (event.name == "full_tensor" and not event.call.values()):
        record(m, Act.COLLECTIVE, event.call.site, name=event.name)


def register(registry: Registry) -> None:
    registry.family(_on_shards, "collective on shards")
    registry.on(Called, _asked_for_whole_weights, "torch.distributed.fsdp.FullyShardedDataParallel.state_dict_type")
    registry.on(Called, _method_called, "state_dict", "clip_grad_norm_", "full_tensor")
    registry.function(_start, START)
    registry.family(_collective, "collective")
