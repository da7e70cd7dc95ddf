"""The order of what a training loop does. Actions are recorded as they run, and reviewed when an entry point ends."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, TypeVar

from torchlint.flow.events import Note, Remark, Site
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Pass
from torchlint.flow.values.base import UNKNOWN, Obj, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.world import State, world

_MAX_ACTIONS = 600

R = TypeVar("R", bound=Remark)


class Act(Enum):
    BACKWARD = auto()
    ZERO_GRAD = auto()
    STEP = auto()  # of an optimizer, a scheduler, or something unknown
    CLIP = auto()
    SCALE = auto()
    UNSCALE = auto()
    SCALER_STEP = auto()
    UPDATE = auto()
    AUTOCAST = auto()
    RUN = auto()  # a model, or something unknown, is called
    EVAL = auto()
    TRAIN = auto()
    ACCUMULATE = auto()
    ITERATE = auto()  # a loader
    COLLECTIVE = auto()
    SNAPSHOT = auto()  # `state_dict()`
    KEEP = auto()  # a snapshot is saved or restored
    UNSEEN = auto()  # code that may do any of the above: to its subject, or with none to anything


class Detail(Enum):
    BY_FRAMEWORK = auto()  # which may scale or unscale by itself
    WITH_ARGUMENT = auto()  # a scheduler's step
    ONLY_GRADIENTS = auto()  # unseen: the code reads or writes `.grad` itself
    MAY_SET_EPOCH = auto()
    MAY_AUTOCAST = auto()


class Action(Remark):
    act: Act
    passes: tuple[Pass, ...]
    unseen_calls: int
    subject: Value = UNKNOWN
    target: Value = UNKNOWN  # the optimizer that a scaler's method is given, or the engine of a backward pass
    guard: Guard = ALWAYS  # when it has its effect: the scaler is enabled, or autograd is off for a run
    detail: Detail | None = None
    name: str = ""  # of a collective
    resumes: bool = False  # it is a generator, whose code goes on at any later time
    batch_loss: Site | None = None  # where a backward pass's loss was computed, if it is still one batch's mean
    graphs: frozenset[Obj] = frozenset()
    rules_out: frozenset[Act] = frozenset()  # unseen: what its syntax shows the code not to do

    @property
    def site(self) -> Site:
        return self.scene.site

    @property
    def path(self) -> Guard:
        return self.scene.path

    def may_do(self, act: Act) -> bool:
        """Of unseen code that isn't tied to one subject."""
        return self.subject is UNKNOWN and self.detail is not Detail.ONLY_GRADIENTS and act not in self.rules_out

    def note(self, message: str) -> Note:
        return Note(self.site, message)

    def repeats(self, earlier: Action) -> bool:
        """Whether this is the same code, in a later pass of a loop that isn't unrolled."""
        if (self.site, self.scene.callers) != (earlier.site, earlier.scene.callers):
            return False
        if self.scene.logic.both(self.path, earlier.path) == NEVER:
            return False
        now, then = next(((a, b) for a, b in zip(self.passes, earlier.passes, strict=False) if a != b), (None, None))
        return bool(now and then and now.loop is then.loop and now.number > then.number and not now.loop.is_unrolled)


def record(m: Machine, act: Act, site: Site, subject: Value = UNKNOWN, **details: Any) -> None:
    if any(each.loop.is_cut_short for each in m.passes):  # what it does for which element isn't known
        act, subject, details = Act.UNSEEN, UNKNOWN, {}
    if not m.in_dead_code and m.path != NEVER:
        world(m).watched.add(identity(subject))
        m.emit(Action(m.scene(site), act, m.passes, m.unseen_calls, subject, **details))


def record_escape(m: Machine, subject: Value) -> None:
    if identity(subject) in world(m).watched:
        record(m, Act.UNSEEN, m.statement, subject)


def identity(subject: Value) -> Value:
    """The object that a value stands for, through `.to()` on an unknown and through wrappers."""
    if isinstance(subject, Symbol):
        return subject.cells.get(State.AS_MODULE, subject)
    wrapped = getattr(subject, "wrapped", None)
    return identity(wrapped) if isinstance(wrapped, Value) else subject


class Timeline:
    def __init__(self, m: Machine, first_event: int) -> None:
        self.m = m
        self.events = m.events[first_event:]
        actions = [each for each in self.events if isinstance(each, Action)]
        self.logic = m.logic
        self.actions = actions if len(actions) <= _MAX_ACTIONS else []
        self._index = {action: i for i, action in enumerate(self.actions)}
        self._positions: dict[tuple[Act, ...], list[int]] = {}

    def of(self, *acts: Act) -> list[Action]:
        return [self.actions[i] for i in self._positions_of(acts)]

    def with_remarks(self, act: Act, kind: type[R]) -> Iterator[tuple[Action, R]]:
        """Each action of a kind, with what a detector noted in the same scene, before the next such action."""
        action = None
        for event in self.events if self.actions else ():
            if isinstance(event, Action) and event.act is act:
                action = event
            elif isinstance(event, kind) and action and action.scene == event.scene:
                yield action, event

    def _positions_of(self, acts: tuple[Act, ...]) -> list[int]:
        if acts not in self._positions:
            self._positions[acts] = [i for i, each in enumerate(self.actions) if each.act in acts]
        return self._positions[acts]

    def between(self, first: Action | None, last: Action | None, *acts: Act) -> list[Action]:
        """The actions of these kinds that can happen on a path through both ends."""
        return list(self._between(first, last, acts))

    def before(self, action: Action, *acts: Act) -> Iterator[Action]:
        """The nearest first."""
        return self._between(None, action, acts, step=-1)

    def after(self, action: Action, *acts: Act) -> Iterator[Action]:
        return self._between(action, None, acts)

    def _between(
        self, first: Action | None, last: Action | None, acts: tuple[Act, ...], step: int = 1
    ) -> Iterator[Action]:
        positions = self._positions_of(acts)
        start = bisect_right(positions, self._index[first]) if first else 0
        end = bisect_left(positions, self._index[last]) if last else len(positions)
        path = self.logic.all_of(*(each.path for each in (first, last) if each))
        chosen = (self.actions[positions[i]] for i in range(start, end)[::step])
        return (each for each in chosen if self.logic.both(path, each.path) != NEVER)

    def previous(self, action: Action, *acts: Act) -> Action | None:
        return next(self.before(action, *acts), None)

    def next(self, action: Action, *acts: Act) -> Action | None:
        return next(self.after(action, *acts), None)

    def avoidable(self, happening: Iterable[Action], others: Iterable[Action], given: Guard = ALWAYS) -> bool:
        """Whether, on some machine and with some settings, the first actions happen and then none of the others can."""
        premise = self.logic.all_of(given, *(each.path for each in happening))
        return self.logic.forces(
            premise, -self.logic.any_of(*(each.path for each in others)), Atom.HARDWARE, Atom.USUAL
        )

    def goes_with(self, action: Action, other: Action) -> bool:
        """Whether one of the two always brings the other, so that no two unknown conditions have to agree."""
        free = Atom.HARDWARE, Atom.USUAL
        return self.logic.forces(action.path, other.path, *free) or self.logic.forces(other.path, action.path, *free)
