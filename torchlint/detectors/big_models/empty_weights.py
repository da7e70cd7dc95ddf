"""Weights and tensors that hold no data, and meet some."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.detectors.blame import call_given_placement
from torchlint.detectors.devices.mismatches import Operand
from torchlint.flow.events import Event, Note
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.state_dicts import assigns
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Called, Combined
from torchlint.library.facts.big_models import Uninitialized
from torchlint.library.facts.devices import META, Placement
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module, known_module, owner_of
from torchlint.library.nn.moves import Mapped, empty_members, mapped_members


class EmptyModelRun(Event):
    guard: Guard
    placement: Placement
    input_guard: Guard


class MetaTensorUsed(Event):
    empty: Operand
    input_guard: Guard


class StateRestored(Event):
    """`load_state_dict` is called on a module."""

    assigns: Guard
    has_optimizer: bool
    empty: Sequence[tuple[Guard, Placement]]
    mapped: Sequence[Mapped]


class UnfilledModelRun(Event):
    guard: Guard
    note: Note


def _combined(m: Machine, event: Combined) -> None:
    for empty in event.inputs:
        for guard, placement in cases(m, empty.placement, Placement):
            if placement.place == META and empty.is_model:
                for data_guard, real in _real(m, [each.placement for each in event.inputs if each is not empty]):
                    call = call_given_placement(m, real, event.site)
                    m.emit(EmptyModelRun(call[0] if call else m.scene(event.site), guard, placement, data_guard))
            elif placement.place == META and not empty.may_stay_on_cpu:
                of_the_model = [each for call in world(m).model_calls[:1] for each in call.placements]
                for data_guard, _ in _real(m, [*(each.placement for each in event.inputs), *of_the_model]):
                    m.emit(
                        MetaTensorUsed(m.scene(event.site), Operand(empty.site, guard, placement, False), data_guard)
                    )


def _real(m: Machine, placements: Sequence[Value]) -> list[tuple[Guard, Placement]]:
    known = (case for each in placements for case in cases(m, each, Placement))
    return [(guard, each) for guard, each in known if not each.place.is_assumed and each.place != META]


def _restored(m: Machine, event: Called) -> None:
    receiver = event.receiver
    if receiver is None or (module := known_module(receiver)) is None:
        return
    members = module.members(m)
    # A part of a model is as empty as the whole, but needn't be among its offloaded layers.
    mapped = [] if isinstance(receiver, Symbol) and owner_of(receiver) else mapped_members(m, members)
    empty = empty_members(m, members if module is receiver else members[:1])
    has_optimizer = module is receiver and any(State.OPTIMIZER in each.value.cells for each in members)
    m.emit(StateRestored(m.scene(event.call.site), assigns(m, event.call), has_optimizer, empty, mapped))


def _run(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Module) and not world(m).model_calls:
        for guard, storage in cases(m, event.receiver.cell(State.UNINITIALIZED), Uninitialized):
            m.emit(UnfilledModelRun(m.scene(event.call.site), guard, storage.note))


def register(registry: Registry) -> None:
    registry.on(Combined, _combined)
    registry.on(Called, _restored, "load_state_dict")
    registry.on(Called, _run, "__call__")
