"""A run that resumes from its own kind of checkpoint, on the other side of a wrapper."""

from __future__ import annotations

from torchlint.detectors.checkpoints.loads import WeightsRestored
from torchlint.detectors.checkpoints.saves import weights_in
from torchlint.flow.events import Remark
from torchlint.flow.machine import Machine
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.files import LOADED_FROM, Keys, Loaded, saved_parts
from torchlint.library.checkpoints.state_dicts import StateDict, key_prefixes
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import identity
from torchlint.library.events import Called, EntryPointEnded
from torchlint.library.nn.modules import Module
from torchlint.source.uses import operands_of

_LEAST_PARTS = 2  # that a load must share with a save, to be of the same kind


class _WeightsKept(Remark):
    weights: StateDict
    keys: Keys
    beside: frozenset[object]  # the checkpoint's own keys


class _WeightsResumed(Remark):
    model: Module
    prefix: str
    checkpoint: Symbol
    loaded: Loaded
    is_strict: bool


def _saved(m: Machine, event: Called) -> None:
    parts = list(saved_parts(m, event.call.argument(0, "obj")))
    beside = frozenset(keys[0] for keys, _, _ in parts if keys)
    for keys, guard, part in parts:
        if keys and isinstance(part, StateDict):
            with m.assuming(guard):
                m.emit(_WeightsKept(m.scene(event.call.site), part, keys, beside))


def _restored(m: Machine, event: Called) -> None:
    model, call = event.receiver, event.call
    given = m.narrow(call.argument(0, "state_dict"))
    if isinstance(model, Module) and isinstance(given, Symbol) and given.parent and (loaded := LOADED_FROM.of(given)):
        is_strict = m.constant(call.argument(1, "strict")) is not False
        match key_prefixes(m, model):
            case [str(prefix)]:
                m.emit(_WeightsResumed(m.scene(call.site), model, prefix, given.parent, loaded, is_strict))


def _is_saved_by(load: _WeightsResumed, save: _WeightsKept) -> bool:
    """The same model, under the same key, and with the same other parts."""
    read = {cell[1] for cell in load.checkpoint.cells if isinstance(cell, tuple)}
    is_alike = len(read & save.beside) >= _LEAST_PARTS and save.keys == load.loaded.keys
    return is_alike and identity(save.weights.owner) is identity(load.model)


def _needs_only_a_file(load: _WeightsResumed) -> bool:
    """Whether all the tests on the way are about the path, and so say nothing of the wrapper."""
    path = operands_of(load.loaded.scene.site.node)
    sites = (load.scene.site, *load.scene.callers)
    tests = (test for site in sites for test in site.tests if "__name__" not in test.variables())
    return all(operands_of(each.node) <= path for each in tests)


def _ended(m: Machine, event: EntryPointEnded) -> None:
    events = event.timeline.events
    for load in (each for each in events if isinstance(each, _WeightsResumed)):
        saves = [each for each in events if isinstance(each, _WeightsKept) and _is_saved_by(load, each)]
        saves = [each for each in saves if load.scene.is_possible(each.scene.path)]
        is_reached = load.scene.needs_no_coincidence() or _needs_only_a_file(load)
        if saves and is_reached and all(each.weights.prefix not in (None, load.prefix) for each in saves):
            content = weights_in(saves[0].weights)
            m.events.append(WeightsRestored(load.scene, content, [load.prefix], load.model.site, load.is_strict, True))


def register(registry: Registry) -> None:
    registry.on(Called, _saved, "torch.save")
    registry.on(Called, _restored, "load_state_dict")
    registry.on(EntryPointEnded, _ended)
