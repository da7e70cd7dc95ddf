"""What a module is when it is moved or cast: mapped, quantized, empty, or taken by an optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value, certainty, options
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Converted
from torchlint.library.facts.big_models import Inspection, Quantization
from torchlint.library.facts.devices import Conversion, Placement, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Member, Module
from torchlint.library.nn.moves import Mapped, empty_members, mapped_members
from torchlint.library.training.optimizers import Optimizer


class FirstPlacement(NamedTuple):
    guard: Guard
    optimizer: Site


class ModelConverted(Event):
    """A module was moved or cast."""

    conversion: Conversion
    mapped: Sequence[Mapped]
    map_was_checked: bool
    has_unmapped_layers: bool  # which the map didn't place, so that they need this move
    is_as_mapped: bool  # nothing has moved it since
    has_gpu: Guard
    quantized: Sequence[tuple[Guard, Quantization]]
    empty: Sequence[tuple[Guard, Placement]]
    first_placements: Sequence[FirstPlacement]

    @property
    def rests_on_state(self) -> bool:
        return bool(self.mapped or self.quantized or self.empty or self.first_placements)


def _converted(m: Machine, event: Converted) -> None:
    if not isinstance(module := event.subject, Module):
        return
    members = module.members(m)
    m.emit(
        ModelConverted(
            m.scene(event.call.site),
            event.conversion,
            mapped_members(m, members),
            any(_map_was_checked(m, member) for member in members),
            any(map(_is_unmapped_layer, members)),
            all(_is_dispatched(each) for _, each in m.alternatives(module.placement)),
            world(m).has(m, "cuda"),
            cases(m, module.cell(State.QUANTIZATION), Quantization),
            empty_members(m, members),
            _first_placements(m, members, event.conversion),
        )
    )


def _is_dispatched(placement: Value) -> bool:
    return isinstance(placement, Placement) and placement.place.kind == "dispatched"


def _is_unmapped_layer(member: Member) -> bool:
    value = member.value
    if isinstance(value, Module) and (State.DISPATCH in value.cells or not value.has_weights):
        return State.EXTENDED in value.cells
    return not any(map(_is_dispatched, options(value.placement)))


def _map_was_checked(m: Machine, member: Member) -> bool:
    inspections = cases(m, member.value.cell(State.MAP_INSPECTED), Inspection)
    return any(not m.logic.implies(each.path, m.path) for _, each in inspections)


def _first_placements(m: Machine, members: Sequence[Member], conversion: Conversion) -> list[FirstPlacement]:
    found: dict[FirstPlacement, None] = {}
    for guard, member, _ in members:
        for optimizer_guard, optimizer in cases(m, member.cell(State.OPTIMIZER), Optimizer):
            unplaced = m.when(member.cells[State.PLACEMENT], _was_never_placed)
            leaves = m.logic.any_of(*(m.logic.both(when, off_the_cpu(m, place)) for when, place in conversion.targets))
            everything = m.logic.all_of(guard, optimizer_guard, unplaced, leaves, -optimizer.has_stepped(m))
            found[FirstPlacement(everything, optimizer.site)] = None
    return list(found)


def _was_never_placed(value: Value) -> Guard:
    return certainty(isinstance(value, Placement) and not value.chosen and value.place.kind in ("cpu", "unseen"))


def register(registry: Registry) -> None:
    registry.on(Converted, _converted)
