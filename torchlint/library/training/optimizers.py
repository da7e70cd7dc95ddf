"""Optimizers: whose parameters they took, and where their state was made."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Scene, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, TRUE, UNKNOWN, Const, Obj, Value, certainty
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Container, Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.timeline import Act, Action, Timeline, record, record_escape
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Assigned, Called
from torchlint.library.facts.devices import Placement
from torchlint.library.nn.modules import Module, owner_of
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.parameter_lists import take_parameters

_STEPPED = ("stepped",)
_MAX_HOLDERS = 24
_MAX_NESTING = 3


@dataclass(slots=True, eq=False)
class Stale(Value):
    scene: Scene
    how: str
    newcomer: Module | None  # which another optimizer may yet take


@dataclass(slots=True, eq=False)
class OptimizerState(Value):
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
        publish(m, Assigned(name, self, value, m.statement))
        super().set_attribute(m, name, value)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        publish(m, Called(name, call, self))
        if name == "__init__":
            self._take(m, call)
        elif name == "load_state_dict":
            self._keep_state(m, Note(call.site, "the state is restored beside the parameters, before they move"))
        elif name == "step":
            is_plain = not call.values() and State.HOOKED not in self.cells  # else a closure or a hook does the rest
            record(m, Act.STEP if is_plain else Act.UNSEEN, call.site, self)
            self.step(m, call.site)
        elif name == "zero_grad":
            record(m, Act.ZERO_GRAD, call.site, self)
        elif name in ("register_step_pre_hook", "register_step_post_hook"):
            m.write(self, State.HOOKED, TRUE)
        elif name == "add_param_group":
            m.write(self, State.STALE, UNKNOWN)
        elif name != "state_dict":
            self.forget(m)
        return UNKNOWN

    def _take(self, m: Machine, call: Call) -> None:
        take_parameters(m, call.argument(0, "params"), call.site_of(0, "params"), call.site, "optimizer")
        self.has_default_eps = self.kind in ("Adam", "AdamW") and call.named("eps") is ABSENT
        for guard, holder in _holders_in(m, call.argument(0, "params"), ALWAYS, _MAX_NESTING):
            if holder in self.holders or len(self.holders) < _MAX_HOLDERS:
                self.holders[holder] = m.logic.either(self.holders.get(holder, NEVER), guard)
        samples = (each for each in m.reachable([call.argument(0, "params")]) if isinstance(each, Symbol))
        self.models = list(dict.fromkeys(filter(None, map(owner_of, samples))))
        for holder, guard in self.holders.items():
            with m.assuming(guard):
                m.write(holder, State.OPTIMIZER, self)
        momentum = call.named("momentum", Const(0))
        has_momentum = m.when(momentum, lambda value: certainty(not isinstance(value, Const) or value.value))
        self.keeps_state = has_momentum if self.kind == "SGD" else certainty(True)
        if self.kind == "Adagrad":
            self._keep_state(m, Note(call.site, "Adagrad makes its state at once, beside the parameters"))

    def _keep_state(self, m: Machine, note: Note, by_step: bool = False) -> None:
        def beside(placement: Value) -> Value:
            return OptimizerState(placement, note, by_step) if isinstance(placement, Placement) else UNKNOWN

        made: dict[int, Value] = {}
        for holder, guard in self.holders.items():
            placement = holder.cells[State.PLACEMENT]
            if id(placement) not in made:
                made[id(placement)] = m.replace(placement, beside)
            with m.assuming(m.logic.both(guard, self.keeps_state)):
                m.write(self, ("state", holder), made[id(placement)])

    def step(self, m: Machine, site: Site) -> None:
        world(m).watched.update(self.models)
        self._keep_state(m, Note(site, "this step makes state beside the parameters"), by_step=True)
        m.write(self, _STEPPED, TRUE)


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


def _construct(m: Machine, spec: Spec, call: Call) -> Value:
    optimizer = Optimizer(m, None, call.site, spec.short_name)
    optimizer.inherited_method(m, "__init__", call)
    return optimizer


def _zero_grad(m: Machine, module: Module, name: str, call: Call) -> Value:
    record(m, Act.ZERO_GRAD, call.site, module)
    return NONE


def stepped(action: Action) -> Value:
    return action.target if action.act is Act.SCALER_STEP else action.subject


def optimizer_steps(timeline: Timeline) -> list[Action]:
    """An unknown object that steps is an optimizer if it also clears gradients."""
    clearing = {each.subject for each in timeline.of(Act.ZERO_GRAD)}
    steps = timeline.of(Act.STEP, Act.SCALER_STEP)
    return [s for s in steps if s.act is Act.SCALER_STEP or isinstance(s.subject, Optimizer) or s.subject in clearing]


def register(registry: Registry) -> None:
    registry.family(_construct, "optimizer")
    registry.method(_zero_grad, "torch.nn.Module", "zero_grad")
