"""Loading checkpoints, and restoring a module's weights from one."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, TRUE, UNKNOWN, Value, certainty
from torchlint.library import saved, state_dicts
from torchlint.library.devices import as_device, placed
from torchlint.library.events import CheckpointLoaded, StateRestored
from torchlint.library.modules import Module, module_method
from torchlint.library.moves import empty_members, mapped_members
from torchlint.library.staleness import replace_parameters
from torchlint.library.tensors import Tensor
from torchlint.library.world import State, models, world
from torchlint.source import tree


@models("torch.load")
def _load(m: Machine, call: Call) -> Value:
    location, written = call.argument(1, "map_location"), call.site_of(1, "map_location")
    device = as_device(m, location, "torch.load", call)
    # A None that arrives in a variable is a choice left to the caller; a literal one is the same as no argument.
    is_literal_none = written is not None and isinstance(written.node, tree.Constant) and written.node.value is None
    unmapped = m.when(location, lambda value: certainty(value is ABSENT or is_literal_none))
    if unmapped != NEVER:
        m.emit(
            CheckpointLoaded(
                m.scene(call.site), unmapped, world(m).has(m, "cuda"), written if is_literal_none else None
            )
        )
    return saved.loaded(m, call, placed(m, device, call.site, "the checkpoint's tensors are loaded onto {}", UNKNOWN))


def assigns(m: Machine, call: Call) -> Guard:
    """When a `load_state_dict` takes over the given tensors, where it would otherwise copy them."""
    return m.truth(call.argument(2, "assign", default=FALSE))


@module_method("load_state_dict")
def _restore(m: Machine, module: Module, name: str, call: Call) -> Value:
    members, assigning = module.members(m), assigns(m, call)
    empty = empty_members(m, members)
    has_optimizer = any(State.OPTIMIZER in member.value.cells for member in members)
    m.emit(StateRestored(m.scene(call.site), assigning, has_optimizer, empty, mapped_members(m, members)))
    saved.restored(m, module, call)
    replace_parameters(m, module, call.site, "`assign=True`", assigning)
    module.forget_traits(m, State.UNINITIALIZED)
    m.overwrite(module, State.LOADED, TRUE)
    unsaved = [
        (buffer, buffer.placement)
        for _, member, _ in (members if empty and assigning != NEVER else ())
        if isinstance(member, Module)
        for buffer in map(member.cells.get, member.unsaved_buffers)
        if isinstance(buffer, Tensor)
    ]
    # After a load that did nothing, the load is the fault; what follows from it isn't reported again.
    with m.assuming(m.logic.any_of(assigning, *(guard for guard, _ in empty))):
        module.forget_placements(m)
    if assigning != NEVER:
        module.forget_all_traits(m, State.DTYPE)
    for buffer, placement in unsaved:  # no checkpoint has these
        m.write(buffer, State.PLACEMENT, placement)
    return state_dicts.KeyReport(call.site)
