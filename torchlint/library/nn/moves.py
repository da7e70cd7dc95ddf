"""What moving or casting a module does to its members."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Value, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, publish
from torchlint.library.events import Converted
from torchlint.library.facts.big_models import Dispatch, Quantization, Uninitialized
from torchlint.library.facts.devices import Conversion, Moved, Placement
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Member, Module
from torchlint.library.tensor.conversions import CASTS, MOVES, dtype_argument, read_conversion
from torchlint.library.tensor.devices import as_device, placed, placed_by


class Mapped(NamedTuple):
    guard: Guard
    dispatch: Dispatch
    relation: Literal["itself", "wrapper", "parent"]
    link: Trace  # how the receiver came to hold the mapped model
    refuses_offload: Guard = NEVER  # bitsandbytes does, as it loads the model


def _convert(m: Machine, module: Module, name: str, call: Call) -> Value:
    convert(m, module, name, call)
    return module


def convert(m: Machine, module: Module, method: str, call: Call) -> Conversion:
    conversion = read_conversion(m, method, call)
    publish(m, Converted(method, module, conversion, call))
    members, scene, device = module.members(m), m.scene(call.site), conversion.device
    _cast(m, members, dtype_argument(m, method, call, ABSENT))
    if device is NONE:
        return conversion
    # A loss with no weights has nothing to move, so `.cuda()` works on it without a GPU.
    if method == "cuda" and isinstance(module, Layer) and module.is_a_plain_loss:
        target = placed(m, device, call.site, "the model moves to {}", NONE)
    else:
        target = placed_by(
            m, call, device, "the model moves to {}", NONE, module.cells.get(State.DTYPE, UNKNOWN), module
        )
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
    return conversion


def _cast(m: Machine, members: Sequence[Member], dtype: Value) -> None:
    def after(before: Value, given: Value) -> Value:
        is_whole_numbers = isinstance(before, KnownDType) and before.name not in FLOATS
        return before if given is ABSENT or is_whole_numbers else given

    for guard, member, _ in members if dtype is not ABSENT else ():
        before = member.cells.get(State.DTYPE, UNKNOWN)
        if isinstance(member, Module) or member.is_parameter or before is not UNKNOWN:
            with m.assuming(guard):
                m.write(member, State.DTYPE, m.pair(before, dtype, after))


def _after_move(m: Machine, before: Value, target: Value) -> Value:
    if isinstance(before, Placement) and before.place.kind in ("meta", "dispatched"):
        return UNKNOWN  # the move is the fault; what follows from it isn't reported again
    return m.replace(target, lambda each: before if each is NONE else each)


def _materialize(m: Machine, module: Module, name: str, call: Call) -> Value:
    if module.cls is None or not module.cls.find(m, "_apply"):
        m.write(
            module, State.UNINITIALIZED, Uninitialized(Note(call.site, "this gives storage, and puts nothing in it"))
        )
    target = placed(m, as_device(m, call.named("device"), ".to_empty", call), call.site, "given storage on {}", UNKNOWN)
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


def register(registry: Registry) -> None:
    registry.method(_convert, "torch.nn.Module", *MOVES, *CASTS)
    registry.method(_materialize, "torch.nn.Module", "to_empty")
