"""Changes that give a model other parameters than those its optimizer took."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.library.modules import ON_ASSIGNMENT, Module
from torchlint.library.optimizers import Optimizer, Stale
from torchlint.library.places import cases
from torchlint.library.traits import Gradient
from torchlint.library.world import State, models, world

_MAX_OPTIMIZERS = 6


def replace_parameters(
    m: Machine, module: Module, site: Site, how: str, guard: Guard, newcomer: Module | None = None
) -> None:
    for optimizer in world(m).optimizers[-_MAX_OPTIMIZERS:] if guard != NEVER else ():
        assert isinstance(optimizer, Optimizer)
        if any(member.value is module for model in optimizer.models for member in model.members(m)):
            with m.assuming(guard):
                m.write(optimizer, State.STALE, Stale(m.scene(site), how, newcomer))


def assigned(m: Machine, module: Module, name: str, value: Value) -> None:
    for guard, layer in cases(m, value, Module) if world(m).optimizers and module.wrapped is None else ():
        is_new = layer.is_unmodified and layer.serial > world(m).optimizers[-1].serial
        if is_new and any(isinstance(each.value.cell(State.GRADIENT), Gradient) for each in layer.members(m)):
            replace_parameters(m, module, m.statement, "this assignment", guard, layer)


@models("torch.distributed.fsdp.fully_shard", "torch.distributed.fsdp.FullyShardedDataParallel")
def _shard(m: Machine, call: Call) -> Value:
    for guard, module in cases(m, call.argument(0, "module"), Module) if "use_orig_params" not in call.keywords else ():
        replace_parameters(m, module, call.site, "sharding", guard)
    return UNKNOWN.call(m, call)


ON_ASSIGNMENT.append(assigned)
