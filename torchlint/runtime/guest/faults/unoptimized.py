"""Parameters that get gradients, are in no optimizer, and don't change.

That is also a way to freeze a layer, so each finding needs a cause, which shows that they were meant to be trained.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from .events import Check, Optimizer
from .omissions import Omission, Omissions
from .provenance import Provenance
from .values import fingerprint
from .watch import Watch

_STEPS = 4  # and then at every power of two
_MOST_MODELS = 32
_MOST_PHASES = 50


@dataclass
class _Suspect:
    keys: set[int]
    holder: weakref.ref[nn.Module]
    weights: float | None  # of the first parameter
    step: int
    tell: Callable[[], None]
    is_shown: bool  # else not until it is seen unchanged, since the program may update it by hand


class UnoptimizedParameters(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._provenance = Provenance(watch)
        watch.add(self._provenance)
        self._frozen: set[int] = set()
        self._suspects: dict[int, _Suspect | None] = {}  # by their first parameter; None once acquitted
        self._surveys_owed = self._phases = 0

    def group_added(self, parameters: list[Tensor]) -> None:
        keys = set(map(id, parameters))
        self._frozen -= keys
        for key, suspect in self._suspects.items():
            if suspect and not keys.isdisjoint(suspect.keys):
                self._suspects[key] = None

    def before_switch(self, module: nn.Module, is_training: bool) -> None:
        """A new phase often unfreezes layers."""
        if is_training and not module.training and self._frozen and self._phases < _MOST_PHASES:
            self._phases += 1
            self._surveys_owed = max(self._surveys_owed, 1)

    def gradients_ready(self, optimizer: Optimizer) -> None:
        is_due = optimizer.steps <= _STEPS or not optimizer.steps & (optimizer.steps - 1)
        if not (is_due or self._surveys_owed):
            return
        self._surveys_owed = max(self._surveys_owed - 1, 0)
        optimized = {id(each) for other in self.watch.optimizers.values() for each in other.parameters()}
        for model in [each for each in self.watch.models.values() if each.has_parameters][-_MOST_MODELS:]:
            module = model.module()
            if module is None:
                continue
            omissions = Omissions(self.watch, self._provenance, optimizer, optimized, self._frozen)
            for omission in omissions.of(model, module):
                self._follow(omission)
            self._frozen |= {id(each) for each in model.parameters() if not each.requires_grad} - optimized
        self._drop_the_changed()

    def _follow(self, omission: Omission) -> None:
        parameters, holder, is_shown, tell = omission
        key, weights, steps = id(parameters[0]), fingerprint(parameters[0]), self.watch.steps
        if key not in self._suspects:
            self._suspects[key] = _Suspect(
                set(map(id, parameters)), weakref.ref(holder), weights, steps, tell, is_shown
            )
            self._surveys_owed = 2 * len(self.watch.optimizers)
        suspect = self._suspects[key]
        if suspect and (weights is None or weights != suspect.weights):
            self._suspects[key] = None
        elif suspect and steps >= suspect.step + len(self.watch.optimizers):  # a whole round of steps has passed
            suspect.is_shown = True

    def _drop_the_changed(self) -> None:
        """Those that are updated by hand have their gradients cleared by hand, so the survey may not meet them."""
        for key, suspect in self._suspects.items():
            holder = suspect and suspect.holder()
            if suspect and holder is not None:
                first = next((each for each in nn.Module.parameters(holder) if id(each) == key), None)
                if first is not None and fingerprint(first) != suspect.weights:
                    self._suspects[key] = None

    def conclude(self) -> None:
        self._drop_the_changed()
        for suspect in self._suspects.values():
            if suspect and suspect.is_shown:
                suspect.tell()
