"""Changes that give a model other parameters than those its optimizer took."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import TRUE, UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Assigned, Called
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module, known_module
from torchlint.library.nn.moves import empty_members
from torchlint.library.training.optimizers import Optimizer, Stale

_MAX_OPTIMIZERS = 6


def replace_parameters(
    m: Machine, module: Module, site: Site, how: str, guard: Guard, newcomer: Module | None = None
) -> None:
    for optimizer in world(m).optimizers[-_MAX_OPTIMIZERS:] if guard != NEVER else ():
        assert isinstance(optimizer, Optimizer)
        if any(member.value is module for model in optimizer.models for member in model.members(m)):
            with m.assuming(guard):
                m.write(optimizer, State.STALE, Stale(m.scene(site), how, newcomer))


def _assigned(m: Machine, event: Assigned) -> None:
    module = known_module(event.owner) if world(m).optimizers else None
    for guard, layer in cases(m, event.value, Module) if module and module.wrapped is None else ():
        is_new = layer.is_unmodified and layer.serial > world(m).optimizers[-1].serial
        if (
            module
            and is_new
            and any(isinstance(each.value.cell(State.GRADIENT), Gradient) for each in layer.members(m))
        ):
            replace_parameters(m, module, event.site, "this assignment", guard, layer)


def _materialized(m: Machine, event: Called) -> None:
    if isinstance(module := event.receiver, Module):
        was_empty = m.logic.any_of(*(guard for guard, _ in empty_members(m, module.members(m))))
        replace_parameters(m, module, event.call.site, "`to_empty`", was_empty)


def _shard(m: Machine, call: Call) -> Value:
    for guard, module in cases(m, call.argument(0, "module"), Module) if "use_orig_params" not in call.keywords else ():
        replace_parameters(m, module, call.site, "sharding", guard)
    return UNKNOWN.call(m, call)


def _shard_in_place(m: Machine, call: Call) -> Value:
    for _, module in cases(m, call.argument(0, "module"), Module):
        m.overwrite(module, State.SHARDED, TRUE)
    return _shard(m, call)


def register(registry: Registry) -> None:
    registry.function(_shard_in_place, "torch.distributed.fsdp.fully_shard")
    registry.function(_shard, "torch.distributed.fsdp.FullyShardedDataParallel")
    registry.on(Assigned, _assigned)
    registry.on(Called, _materialized, "to_empty")
