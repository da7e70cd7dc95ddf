"""The order of what a training loop does. Actions are recorded as they run, and reviewed when an entry point ends."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from torchlint.flow.events import Event, Note, Remark, Scene, Site
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Pass
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.traits import Graph, Operation
from torchlint.library.world import State, world
from torchlint.source import tree

_MAX_ACTIONS = 600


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


@dataclass(frozen=True, eq=False)
class Action(Remark):
    act: Act
    passes: tuple[Pass, ...]
    unseen_calls: int
    subject: Value = UNKNOWN
    target: Value = UNKNOWN  # the optimizer that a scaler's method is given
    guard: Guard = ALWAYS  # when it has its effect: the scaler is enabled, or autograd is off for a run
    name: str = ""
    step: Operation | None = None
    graphs: frozenset[Graph] = frozenset()

    @property
    def site(self) -> Site:
        return self.scene.site

    @property
    def path(self) -> Guard:
        return self.scene.path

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


def may_be_for_the_last_pass(scene: Scene) -> bool:
    """Whether it stands under a test such as `epoch == epochs - 1`."""
    for source, node in (scene.site, *scene.callers):
        for test in (each.test for each in source.ancestors(node) if isinstance(each, tree.If)):
            is_periodic = any(isinstance(each, tree.Binary) and each.operator == "%" for each in test.walk())
            is_counted = isinstance(test, tree.Compare) and not any(
                isinstance(getattr(each, "value", 0), str) for each in test.operands
            )
            if is_counted and not is_periodic:
                return True
    return False


class Timeline:
    def __init__(self, m: Machine, actions: Sequence[Action]) -> None:
        self.m = m
        self.logic = m.logic
        self.actions = actions
        self._index = {action: i for i, action in enumerate(actions)}
        self._positions: dict[tuple[Act, ...], list[int]] = {}

    def of(self, *acts: Act) -> list[Action]:
        return [self.actions[i] for i in self._positions_of(acts)]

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


Review = Callable[[Timeline], Iterable[Event]]
REVIEWS: list[Review] = []


def reviews(review: Review) -> Review:
    REVIEWS.append(review)
    return review


def review(m: Machine, since: int) -> None:
    actions = [each for each in m.events[since:] if isinstance(each, Action)]
    if actions and len(actions) <= _MAX_ACTIONS:
        timeline = Timeline(m, actions)
        m.events += [event for each in REVIEWS for event in each(timeline)]
