"""Changes that give a model other parameters than those its optimizer took."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, TRUE, UNKNOWN, Value, certainty
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import Flag
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Assigned, Called
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module, known_module
from torchlint.library.nn.moves import empty_members
from torchlint.library.training.optimizers import Optimizer, Stale

IS_SHARDED = Flag()  # a `FullyShardedDataParallel`, of whose parameters each process holds a part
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
    keeps_them = m.when(call.keywords.get("use_orig_params", FALSE), lambda each: certainty(getattr(each, "value", 1)))
    for guard, given in m.alternatives(call.argument(0, "module")):
        if module := known_module(given):
            replace_parameters(m, module, call.site, "sharding", m.logic.both(guard, -keeps_them))
    return UNKNOWN.call(m, call)


def _shard_in_a_wrapper(m: Machine, call: Call) -> Value:
    _shard(m, call)
    wrapper, strategy = Symbol(), m.narrow(call.named("sharding_strategy"))
    wrapper.excluded = (None,)
    IS_SHARDED.learn(wrapper, not (isinstance(strategy, External) and strategy.name.endswith(".NO_SHARD")))
    return wrapper


def _shard_in_place(m: Machine, call: Call) -> Value:
    for _, module in cases(m, call.argument(0, "module"), Module):
        m.overwrite(module, State.SHARDED, TRUE)
    return _shard(m, call)


def register(registry: Registry) -> None:
    registry.function(
        _shard_in_place, *(f"torch.distributed.{each}.fully_shard" for each in ("fsdp", "_composable.fsdp"))
    )
    registry.function(_shard_in_a_wrapper, "torch.distributed.fsdp.FullyShardedDataParallel")
    registry.on(Assigned, _assigned)
    registry.on(Called, _materialized, "to_empty")
