"""Optimizers: whose parameters they took, and where their state was made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class, Instance
from torchlint.flow.containers import Container, Seq
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import FALSE, TRUE, UNKNOWN, Const, Obj, Value, certainty, options
from torchlint.library import tables
from torchlint.library.events import StateLeftBehind, StateRestored
from torchlint.library.modules import Module, owner_of
from torchlint.library.places import Moved, Placement, apart, facts, off_the_cpu
from torchlint.library.tensors import Tensor
from torchlint.library.world import MODELS, State, models, world

_STEPPED = ("stepped",)
_HARMLESS_METHODS = ("zero_grad", "state_dict", "add_param_group")
_MAX_HOLDERS = 24
_MAX_NESTING = 3


@dataclass(slots=True, eq=False)
class _Kept(Value):
    """State that was made beside parameters with this placement."""

    placement: Placement
    note: Note
    by_step: bool


class Optimizer(Instance):
    """For each holder of its parameters, the cell `("state", holder)` says where that holder's state is."""

    __slots__ = ("holders", "keeps_state", "kind", "models", "site")

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls)
        self.site = site
        self.kind = kind
        self.holders: dict[Obj, Guard] = {}
        self.models: list[Module] = []
        self.keeps_state = NEVER
        world(m).has_optimizers = True
        self.cells[_STEPPED] = FALSE

    def has_stepped(self, m: Machine) -> Guard:
        return m.truth(self.cells[_STEPPED])

    def parts(self) -> Iterable[Value]:
        return ()

    def forget(self, m: Machine) -> None:
        for key in [key for key, value in self.cells.items() if key[:1] == ("state",) and value is not UNKNOWN]:  # type: ignore[index]
            m.write(self, key, UNKNOWN)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        if name == "state":  # the code is probably about to move it
            self.forget(m)
        return super().inherited_attribute(m, name)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            self._take(m, call)
        elif name == "load_state_dict":
            m.emit(StateRestored(m.scene(call.site), NEVER))
            self._keep_state(m, Note(call.site, "the state is restored beside the parameters, before they move"))
        elif name == "step":
            self.step(m, call.site)
        elif name not in _HARMLESS_METHODS:
            self.forget(m)
        return UNKNOWN

    def _take(self, m: Machine, call: Call) -> None:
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
        self._keep_state(m, Note(site, "this step makes state beside the parameters"), by_step=True)
        m.write(self, _STEPPED, TRUE)

    def _moved_as_a_whole(self, move: Moved) -> bool:
        """The optimizer may have taken only some of a model's parameters, and not those of the part that moved."""
        return not self.models or any(move in options(model.placement) for model in self.models)

    def check(self, m: Machine, step: Trace, unless_made_by_step: bool = False) -> None:
        """Emits an event if a step, now, would find the state away from the parameters."""
        for holder in self.holders:
            for state_guard, kept in facts(m, self.cell(("state", holder)), _Kept):
                if kept.by_step and unless_made_by_step:
                    continue
                for guard, now in facts(m, holder.cells[State.PLACEMENT], Moved):
                    apart_guard = m.logic.both(guard, _apart(m, kept, now))
                    if (
                        now.scene
                        and self._moved_as_a_whole(now)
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
    if kept.placement.place.kind == "unseen":
        return NEVER if kept.by_step else off_the_cpu(m, now.place)
    return apart(m, kept.placement.place, now.place)


class _Scaler(Symbol):
    __slots__ = ()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "step":
            m.call_method(call.argument(0, "optimizer"), "step", Call(call.site))
        elif name == "load_state_dict":
            m.emit(StateRestored(m.scene(call.site), NEVER))
        return UNKNOWN


@models("torch.amp.GradScaler", "torch.cuda.amp.GradScaler", "torch.GradScaler")
def _scaler(m: Machine, call: Call) -> Value:
    return _Scaler()


def _construct(kind: str, m: Machine, call: Call) -> Value:
    optimizer = Optimizer(m, None, call.site, kind)
    optimizer.inherited_method(m, "__init__", call)
    return optimizer


MODELS.update({f"torch.optim.{kind}": partial(_construct, kind) for kind in tables.OPTIMIZERS})
MODELS.update({f"transformers.{kind}": partial(_construct, kind) for kind in ("AdamW", "Adafactor")})
