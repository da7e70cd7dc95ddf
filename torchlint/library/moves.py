"""What moving or casting a module does to its members."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Value, certainty, options
from torchlint.library import precision
from torchlint.library.conversions import CASTS, MOVES, dtype_argument, read_conversion
from torchlint.library.devices import as_device, placed
from torchlint.library.events import Conversion, FirstPlacement, Mapped, ModelConverted
from torchlint.library.gpu_use import ModelPinned
from torchlint.library.layers import Layer
from torchlint.library.modules import Member, Module, module_method
from torchlint.library.optimizers import Optimizer
from torchlint.library.places import Dispatch, Moved, Placement, Quantization, cases, off_the_cpu
from torchlint.library.staleness import replace_parameters
from torchlint.library.traits import FLOATS, KnownDType
from torchlint.library.world import State, world


@module_method(*MOVES, *CASTS)
def _convert(m: Machine, module: Module, name: str, call: Call) -> Value:
    convert(m, module, name, call)
    return module


def convert(m: Machine, module: Module, method: str, call: Call) -> Value:
    """Returns the target, as `as_device` gives it."""
    device, conversion = read_conversion(m, method, call)
    members, scene = module.members(m), m.scene(call.site)
    m.emit(
        ModelConverted(
            scene,
            conversion,
            mapped_members(m, members),
            any(_map_was_checked(m, member) for member in members),
            any(map(_is_unmapped_layer, members)),
            all(_is_dispatched(each) for _, each in m.alternatives(module.placement)),
            world(m).has(m, "cuda"),
            cases(m, module.cell(State.QUANTIZATION), Quantization),
            empty_members(m, members),
            _first_placements(m, members, conversion),
        )
    )
    _cast(m, members, dtype_argument(m, method, call, ABSENT))
    if device is NONE:
        return device
    # A loss with no weights has nothing to move, so `.cuda()` works on it without a GPU.
    is_empty = method == "cuda" and isinstance(module, Layer) and module.is_a_plain_loss
    target = placed(m, device, call.site, "the model moves to {}", NONE, None if is_empty else call)
    if isinstance(target, Placement) and target.hard_coded:
        m.emit(ModelPinned(scene, module.stands_for))
    for _, member, _ in members[:1]:
        precision.place(m, member.cells.get(State.DTYPE, UNKNOWN), target, call.site)
    target = m.replace(
        target, lambda each: Moved(each.place, each.trace, True, scene=scene) if isinstance(each, Placement) else each
    )
    is_custom = module.cls is not None and module.cls.find(m, "_apply") is not None
    if is_custom:  # it moves more than what is registered
        for name, value in list(module.cells.items()):
            if isinstance(name, str) and not isinstance(value, Module):
                m.write(module, name, UNKNOWN)
    for guard, member, _ in members:
        old = member.cells[State.PLACEMENT]
        with m.assuming(guard):
            m.write(member, State.PLACEMENT, m.replace(old, lambda before: _after_move(m, before, target)))
    return device


def _cast(m: Machine, members: Sequence[Member], dtype: Value) -> None:
    def after(before: Value, given: Value) -> Value:
        is_whole_numbers = isinstance(before, KnownDType) and before.name not in FLOATS
        return before if given is ABSENT or is_whole_numbers else given

    for guard, member, _ in members if dtype is not ABSENT else ():
        before = member.cells.get(State.DTYPE, UNKNOWN)
        if isinstance(member, Module) or member.is_parameter or before is not UNKNOWN:
            with m.assuming(guard):
                m.write(member, State.DTYPE, m.pair(before, dtype, after))


def _is_dispatched(placement: Value) -> bool:
    return isinstance(placement, Placement) and placement.place.kind == "dispatched"


def _is_unmapped_layer(member: Member) -> bool:
    value = member.value
    if isinstance(value, Module) and (State.DISPATCH in value.cells or not value.has_weights):
        return State.EXTENDED in value.cells
    return not any(map(_is_dispatched, options(value.placement)))


def _after_move(m: Machine, before: Value, target: Value) -> Value:
    if isinstance(before, Placement) and before.place.kind in ("meta", "dispatched"):
        return UNKNOWN  # the move is the fault; what follows from it isn't reported again
    return m.replace(target, lambda each: before if each is NONE else each)


@dataclass(slots=True, eq=False)
class Uninitialized(Value):
    note: Note


@module_method("to_empty")
def _materialize(m: Machine, module: Module, name: str, call: Call) -> Value:
    replace_parameters(
        m, module, call.site, "`to_empty`", m.logic.any_of(*(g for g, _ in empty_members(m, module.members(m))))
    )
    if module.cls is None or not module.cls.find(m, "_apply"):
        m.write(
            module, State.UNINITIALIZED, Uninitialized(Note(call.site, "this gives storage, and puts nothing in it"))
        )
    target = placed(
        m, as_device(m, call.argument(None, "device"), ".to_empty", call), call.site, "given storage on {}", UNKNOWN
    )
    for guard, member, _ in module.members(m):
        with m.assuming(guard):
            m.write(member, State.PLACEMENT, target)
    return module


def mapped_members(m: Machine, members: Sequence[Member]) -> list[Mapped]:
    return [
        Mapped(
            m.logic.both(guard, mapped_guard),
            dispatch,
            "itself" if not through else "wrapper" if all(each.wrapped for each in through) else "parent",
            tuple(note for each in reversed(through) for note in each.link()),
            m.when(
                member.cell(State.QUANTIZATION), lambda each: certainty(isinstance(each, Quantization) and each.bits)
            ),
        )
        for guard, member, through in members
        for mapped_guard, dispatch in cases(m, member.cell(State.DISPATCH), Dispatch)
    ]


def empty_members(m: Machine, members: Sequence[Member]) -> list[tuple[Guard, Placement]]:
    return [
        (m.logic.both(guard, placed_guard), placement)
        for guard, member, _ in members
        if not isinstance(member, Module) or member.has_weights
        for placed_guard, placement in cases(m, member.cells[State.PLACEMENT], Placement)
        if placement.place.kind == "meta"
    ]


@dataclass(slots=True, eq=False)
class Inspection(Value):
    """The code looked at a model's `hf_device_map`, on this path."""

    path: Guard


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
