"""What a step finds: state on another device, parameters that were replaced, or float16 ones."""

from __future__ import annotations

from torchlint.detectors.last_pass import may_be_for_the_last_pass
from torchlint.flow.events import Event, Note, Scene, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import certainty, options
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Called, EntryPointEnded
from torchlint.library.facts.devices import Moved, Place, apart, off_the_cpu
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.training.optimizers import Optimizer, OptimizerState, Stale
from torchlint.library.training.scalers import IS_SCALER, Scaler


class StateLeftBehind(Event):
    """An optimizer may step while its state and its parameters are apart. The scene is that of the move."""

    state_guard: Guard
    apart_guard: Guard
    state: Trace
    optimizer: Site
    state_place: Place
    model_place: Place
    step: Trace
    made_by_step: bool


class ParametersReplaced(Event):
    """An optimizer steps, and its model has got other parameters since it was made. The scene is that change."""

    guard: Guard
    step: Scene
    optimizer: Site
    how: str


class HalfParametersScaled(Event):
    guard: Guard
    scales: Guard
    dtype: KnownDType


class HalfParametersInAdam(HalfParametersScaled):
    pass


def _called(m: Machine, event: Called) -> None:
    receiver, call = event.receiver, event.call
    if isinstance(receiver, Optimizer) and event.name == "step":
        _step(m, receiver, call.site)
        _half_precision(m, receiver, call.site, None)
    elif isinstance(receiver, Scaler) or IS_SCALER.holds(receiver) or event.name == "unscale_":
        for guard, optimizer in cases(m, call.argument(0, "optimizer"), Optimizer):
            with m.assuming(guard):
                _half_precision(m, optimizer, call.site, receiver.enabled if isinstance(receiver, Scaler) else ALWAYS)
                if event.name == "step":
                    _step(m, optimizer, call.site)


def _ended(m: Machine, event: EntryPointEnded) -> None:
    for value in m.reachable(event.outliving) if world(m).optimizers else ():
        if isinstance(value, Optimizer):
            note = Note(value.site, "this optimizer outlives the function, and its next step fails")
            _state_left_behind(m, value, note, unless_made_by_step=True)


def _step(m: Machine, optimizer: Optimizer, site: Site) -> None:
    _state_left_behind(m, optimizer, Note(site, "the step meets parameters and state on different devices"))
    for guard, stale in cases(m, optimizer.cell(State.STALE), Stale):
        holders = stale.newcomer.holders(m) if stale.newcomer else ()
        if not any(State.OPTIMIZER in each.value.cells for each in holders):
            m.emit(ParametersReplaced(stale.scene, guard, m.scene(site), optimizer.site, stale.how))


def _half_precision(m: Machine, optimizer: Optimizer, site: Site, scales: Guard | None) -> None:
    """`scales` is when a gradient scaler makes the step."""
    for holder, held in optimizer.holders.items() if scales or optimizer.has_default_eps else ():
        trains = m.when(
            holder.cell(State.GRADIENT), lambda each: certainty(isinstance(each, Gradient) and each.is_tracked)
        )
        for guard, dtype in cases(m, holder.cell(State.DTYPE), KnownDType):
            if dtype.name == "float16":
                kind = HalfParametersScaled if scales else HalfParametersInAdam
                m.emit(kind(m.scene(site), m.logic.all_of(held, trains, guard), scales or ALWAYS, dtype))
                return


def _state_left_behind(m: Machine, optimizer: Optimizer, step: Note, unless_made_by_step: bool = False) -> None:
    """Emits an event if a step, now, would find the state away from the parameters."""
    for holder in optimizer.holders:
        for state_guard, kept in cases(m, optimizer.cell(("state", holder)), OptimizerState):
            if kept.by_step and unless_made_by_step:
                continue
            for guard, now in cases(m, holder.cells[State.PLACEMENT], Moved):
                apart_guard = m.logic.both(guard, _apart(m, kept, now))
                if (
                    now.scene
                    and _moved_as_a_whole(optimizer, now)
                    and not (kept.by_step and may_be_for_the_last_pass(now.scene))
                    and m.logic.all_of(m.path, state_guard, apart_guard) != NEVER
                ):
                    where = (kept.note,), optimizer.site, kept.placement.place, now.place
                    m.emit(StateLeftBehind(now.scene, state_guard, apart_guard, *where, (step,), kept.by_step))


def _moved_as_a_whole(optimizer: Optimizer, move: Moved) -> bool:
    """The optimizer may have taken only some of a model's parameters, and not those of the part that moved."""
    return not optimizer.models or any(move in options(model.placement) for model in optimizer.models)


def _apart(m: Machine, kept: OptimizerState, now: Moved) -> Guard:
    if kept.placement.place.kind == "caller":
        return NEVER
    if kept.placement.place.kind == "unseen":
        return NEVER if kept.by_step else off_the_cpu(m, now.place)
    return apart(m, kept.placement.place, now.place)


def register(registry: Registry) -> None:
    registry.on(Called, _called, "step", "unscale_")
    registry.on(EntryPointEnded, _ended)
