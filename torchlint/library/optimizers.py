"""Optimizers: whose parameters they took, and where their state was made."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Scene, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, TRUE, UNKNOWN, Const, Obj, Value, certainty, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Container, Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library import assignments, tables
from torchlint.library.events import StateLeftBehind, StateRestored
from torchlint.library.modules import Module, owner_of
from torchlint.library.parameter_lists import take_parameters
from torchlint.library.places import Moved, Placement, apart, cases, off_the_cpu
from torchlint.library.tensors import Tensor
from torchlint.library.timeline import Act, may_be_for_the_last_pass, record, record_escape
from torchlint.library.traits import Gradient, KnownDType
from torchlint.library.world import MODELS, State, world

_STEPPED = ("stepped",)
_KEPT_IN_GROUPS = ("lr", "learning_rate", "weight_decay", "momentum")
_MAX_HOLDERS = 24
_MAX_NESTING = 3


@dataclass(frozen=True)
class ParametersReplaced(Event):
    """An optimizer steps, and its model has got other parameters since it was made. The scene is that change."""

    guard: Guard
    step: Scene
    optimizer: Site
    how: str


@dataclass(frozen=True)
class HalfParametersScaled(Event):
    guard: Guard
    scales: Guard
    dtype: KnownDType


@dataclass(frozen=True)
class HalfParametersInAdam(HalfParametersScaled):
    pass


@dataclass(slots=True, eq=False)
class Stale(Value):
    scene: Scene
    how: str
    newcomer: Module | None  # which another optimizer may yet take


@dataclass(slots=True, eq=False)
class _Kept(Value):
    """State that was made beside parameters with this placement."""

    placement: Placement
    note: Note
    by_step: bool


class Optimizer(Instance):
    """For each holder of its parameters, the cell `("state", holder)` says where that holder's state is."""

    __slots__ = ("has_default_eps", "holders", "keeps_state", "kind", "models", "site")

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls)
        self.site = site
        self.kind = kind
        self.holders: dict[Obj, Guard] = {}
        self.models: list[Module] = []
        self.keeps_state = NEVER
        world(m).optimizers.append(self)
        self.has_default_eps = False
        self.cells[_STEPPED] = FALSE

    def has_stepped(self, m: Machine) -> Guard:
        return m.truth(self.cells[_STEPPED])

    def parts(self) -> Iterable[Value]:
        return ()

    def forget(self, m: Machine) -> None:
        record_escape(m, self)
        if State.STALE in self.cells:
            m.write(self, State.STALE, UNKNOWN)
        for key in [key for key, value in self.cells.items() if _is_state(key) and value is not UNKNOWN]:
            m.write(self, key, UNKNOWN)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        if name == "state":  # the code is probably about to move it
            self.forget(m)
        return super().inherited_attribute(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name in _KEPT_IN_GROUPS:
            assignments.ignored(m, "optimizer", name)
        super().set_attribute(m, name, value)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            self._take(m, call)
        elif name == "load_state_dict":
            m.emit(StateRestored(m.scene(call.site), NEVER))
            self._keep_state(m, Note(call.site, "the state is restored beside the parameters, before they move"))
        elif name == "step":
            record(m, Act.UNSEEN if call.values() else Act.STEP, call.site, self)  # a closure does the rest
            self.step(m, call.site)
            self.notice_half_precision(m, call.site, None)
        elif name == "zero_grad":
            record(m, Act.ZERO_GRAD, call.site, self)
        elif name == "add_param_group":
            m.write(self, State.STALE, UNKNOWN)
        elif name != "state_dict":
            self.forget(m)
        return UNKNOWN

    def _take(self, m: Machine, call: Call) -> None:
        take_parameters(m, call.argument(0, "params"), call.site_of(0, "params"), call.site, is_optimizer=True)
        self.has_default_eps = self.kind in ("Adam", "AdamW") and call.argument(3, "eps") is ABSENT
        for guard, holder in _holders_in(m, call.argument(0, "params"), ALWAYS, _MAX_NESTING):
            if holder in self.holders or len(self.holders) < _MAX_HOLDERS:
                self.holders[holder] = m.logic.either(self.holders.get(holder, NEVER), guard)
        samples = (each for each in m.reachable([call.argument(0, "params")]) if isinstance(each, Symbol))
        self.models = list(dict.fromkeys(filter(None, map(owner_of, samples))))
        for holder, guard in self.holders.items():
            with m.assuming(guard):
                m.write(holder, State.OPTIMIZER, self)
        momentum = call.argument(2, "momentum", default=Const(0))
        has_momentum = m.when(momentum, lambda value: certainty(not isinstance(value, Const) or value.value))
        self.keeps_state = has_momentum if self.kind == "SGD" else certainty(True)
        if self.kind == "Adagrad":
            self._keep_state(m, Note(call.site, "Adagrad makes its state at once, beside the parameters"))

    def _keep_state(self, m: Machine, note: Note, by_step: bool = False) -> None:
        def beside(placement: Value) -> Value:
            return _Kept(placement, note, by_step) if isinstance(placement, Placement) else UNKNOWN

        made: dict[int, Value] = {}
        for holder, guard in self.holders.items():
            placement = holder.cells[State.PLACEMENT]
            if id(placement) not in made:
                made[id(placement)] = m.replace(placement, beside)
            with m.assuming(m.logic.both(guard, self.keeps_state)):
                m.write(self, ("state", holder), made[id(placement)])

    def step(self, m: Machine, site: Site) -> None:
        self.check(m, (Note(site, "the step meets parameters and state on different devices"),))
        world(m).watched.update(self.models)
        for guard, stale in cases(m, self.cell(State.STALE), Stale):
            if stale.newcomer is None or not any(
                State.OPTIMIZER in each.value.cells for each in stale.newcomer.holders(m)
            ):
                m.emit(ParametersReplaced(stale.scene, guard, m.scene(site), self.site, stale.how))
        self._keep_state(m, Note(site, "this step makes state beside the parameters"), by_step=True)
        m.write(self, _STEPPED, TRUE)

    def notice_half_precision(self, m: Machine, site: Site, scales: Guard | None) -> None:
        """`scales` is when a gradient scaler makes the step."""
        for holder, held in self.holders.items() if scales or self.has_default_eps else ():
            trains = m.when(
                holder.cell(State.GRADIENT), lambda each: certainty(isinstance(each, Gradient) and each.is_tracked)
            )
            for guard, dtype in cases(m, holder.cell(State.DTYPE), KnownDType):
                if dtype.name == "float16":
                    kind = HalfParametersScaled if scales else HalfParametersInAdam
                    m.emit(kind(m.scene(site), m.logic.all_of(held, trains, guard), scales or ALWAYS, dtype))
                    return

    def _moved_as_a_whole(self, move: Moved) -> bool:
        """The optimizer may have taken only some of a model's parameters, and not those of the part that moved."""
        return not self.models or any(move in options(model.placement) for model in self.models)

    def check(self, m: Machine, step: Trace, unless_made_by_step: bool = False) -> None:
        """Emits an event if a step, now, would find the state away from the parameters."""
        for holder in self.holders:
            for state_guard, kept in cases(m, self.cell(("state", holder)), _Kept):
                if kept.by_step and unless_made_by_step:
                    continue
                for guard, now in cases(m, holder.cells[State.PLACEMENT], Moved):
                    apart_guard = m.logic.both(guard, _apart(m, kept, now))
                    if (
                        now.scene
                        and self._moved_as_a_whole(now)
                        and not (kept.by_step and may_be_for_the_last_pass(now.scene))
                        and m.logic.all_of(m.path, state_guard, apart_guard) != NEVER
                    ):
                        places = kept.placement.place, now.place
                        m.emit(
                            StateLeftBehind(
                                now.scene,
                                state_guard,
                                apart_guard,
                                (kept.note,),
                                self.site,
                                *places,
                                step,
                                kept.by_step,
                            )
                        )


def _is_state(key: Hashable) -> bool:
    return isinstance(key, tuple) and key[0] == "state"


def _holders_in(m: Machine, params: Value, guard: Guard, depth: int) -> Iterator[tuple[Guard, Obj]]:
    """What holds the parameters in a list of them, or of groups of them, and when."""
    for when, value in m.alternatives(params):
        when = m.logic.both(guard, when)
        if isinstance(value, Symbol) and (owner := owner_of(value)):
            yield from ((m.logic.both(when, member.guard), member.value) for member in owner.holders(m))
        elif isinstance(value, Tensor) and value.is_parameter:
            yield when, value
        elif isinstance(value, Container) and depth:
            for item in value.elements(m).items if isinstance(value, Seq) else [value.cell("params")]:
                yield from _holders_in(m, item, when, depth - 1)


def _apart(m: Machine, kept: _Kept, now: Moved) -> Guard:
    if kept.placement.place.kind == "caller":
        return NEVER
    if kept.placement.place.kind == "unseen":
        return NEVER if kept.by_step else off_the_cpu(m, now.place)
    return apart(m, kept.placement.place, now.place)


def _construct(kind: str, m: Machine, call: Call) -> Value:
    optimizer = Optimizer(m, None, call.site, kind)
    optimizer.inherited_method(m, "__init__", call)
    return optimizer


MODELS.update({f"torch.optim.{kind}": partial(_construct, kind) for kind in tables.OPTIMIZERS})
MODELS.update({f"transformers.{kind}": partial(_construct, kind) for kind in ("AdamW", "Adafactor")})
