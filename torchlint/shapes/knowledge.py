"""The state of one run: what it has learnt about sizes and ranks, what it has assumed, and what didn't fit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard, Logic
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import World
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.fitting import Fit, Learnt
from torchlint.shapes.sizes import Size
from torchlint.source.workspace import Workspace

_LATEST_EXCLUSIONS = 8


class SetUps(Logic):
    """A program is run as it stands, with every default. An entry point's defaults are atoms, and are listed."""

    def __init__(self) -> None:
        super().__init__()
        self.keeps_defaults = True
        self.defaults: list[Guard] = []

    def atom(self, kind: Atom = Atom.OPAQUE) -> Guard:
        if kind is not Atom.USUAL:
            return super().atom(kind)
        if not self.keeps_defaults:
            self.defaults.append(super().atom(kind))
        return ALWAYS if self.keeps_defaults else self.defaults[-1]

    def with_defaults(self, guard: Guard) -> Guard:
        """With no more overrides than the guard needs."""
        for default in self.defaults:
            if self.overlap(guard, default):
                guard = self.both(guard, default)
        return guard


class Knowledge(World):
    def __init__(
        self, registry: Registry, workspace: Workspace, root: Path, saved_elsewhere: Callable[[str], list[Value]]
    ) -> None:
        super().__init__(registry)
        self.workspace = workspace
        self.root = root  # of the project
        self.learnt: dict[Hashable, list[tuple[Guard, Any]]] = {}
        self._log: list[Hashable] = []
        self.memo: dict[Hashable, Any] = {}  # so that a question, or a choice of numbers, stays the same unknown
        self.comparisons: list[tuple[Guard, str, Size]] = []  # each guard says how a size compares with zero
        self.failures: list[tuple[Guard, ShapeFault]] = []  # each with the path on which it has to be certain
        self.fitting_layers: set[Site] = set()  # where those are made that took an input of a known size
        self.module_calls: list[Guard] = []  # the paths of those that are running, outermost first
        self.last_batch: Guard | None = None  # the path of a loop that is at its loader's smaller, last batch
        self.quiet = 0
        self.tries_counts = True
        self.trial_count = 2  # stands for a number of layers that a constructor is given
        self.has_tried_a_count = False
        self.files: dict[str, list[Value]] = {}  # what was saved to each path
        self.saved_elsewhere = saved_elsewhere

    def recall(self, m: Machine, key: Hashable) -> Any:
        for guard, fact in reversed(self.learnt.get(key, ())):
            if guard in (ALWAYS, m.path) or _holds(m, guard):
                return fact
        return None

    def learn(self, learnt: Learnt, guard: Guard) -> None:
        for key, fact in learnt.items():
            self.learnt.setdefault(key, []).append((guard, fact))
            self._log.append(key)

    def define(self, key: Hashable, fact: Any, guard: Guard) -> None:
        """For what is true by construction, and is never taken back."""
        self.learnt.setdefault(key, []).insert(0, (guard, fact))

    @contextmanager
    def temporarily(self, quietly: bool = False) -> Iterator[None]:
        """Forgets what the block learns."""
        mark, self.quiet = len(self._log), self.quiet + quietly
        try:
            yield
        finally:
            self.quiet -= quietly
            while len(self._log) > mark:
                self.learnt[self._log.pop()].pop()


def _holds(m: Machine, guard: Guard) -> bool:
    """On the current path, or on all of it that got past an `assert`."""
    if not m.logic.overlap(m.path, -guard):
        return True
    if not m.excluded or (rest := m.logic.both(m.path, -guard)) == m.path:
        return False
    if rest == NEVER:
        return True
    for each in m.excluded[-_LATEST_EXCLUSIONS:]:  # noqa: SIM110 (the hot path)
        if not m.logic.overlap(rest, -each):
            return True
    return False


def knowledge(m: Machine) -> Knowledge:
    state = m.library.state
    assert isinstance(state, Knowledge)
    return state


def new_fit(m: Machine, assumed: Learnt | None = None) -> Fit:
    state = knowledge(m)
    return Fit(partial(state.recall, m), state.learnt, assumed)


def is_building(m: Machine) -> bool:
    return any(each.function and each.function.syntax.name == "__init__" for each in (m.frame, *m.callers))
