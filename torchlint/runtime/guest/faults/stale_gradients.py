"""Gradients that last from one step to the next.

There are many ways to clear them, so the values are followed: a gradient is stale if each backward pass between two
steps finds it as the previous event left it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from torch import Tensor

from .. import frames
from ..protocol import Line
from .events import Check, Optimizer
from .values import fingerprint, gradient, spread
from .watch import Watch

_STEPS = 6
_PARAMETERS = 16
_MOST_PASSES = 64  # for each step


@dataclass
class _Followed:
    left: dict[int, tuple[int, float]] = field(default_factory=dict)  # by parameter: its gradient's id and fingerprint
    added_to: set[int] = field(default_factory=set)
    passes: int = 0
    stale_steps: int = 0  # in a row
    backward: Line | None = None


class StaleGradients(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._followed: dict[Optimizer, _Followed] = {}

    def before_backward(self, losses: list[Tensor]) -> None:
        for optimizer, followed in self._followed.items():
            if followed.left:
                followed.passes += 1
                now = _states(optimizer, followed.left) if followed.passes <= _MOST_PASSES else {}
                followed.left = {key: state for key, state in now.items() if state == followed.left[key]}

    def after_backward(self, losses: list[Tensor]) -> None:
        for optimizer, followed in self._followed.items():
            if followed.left:
                now = _states(optimizer, followed.left)
                if changed := {key for key, state in now.items() if state != followed.left[key]}:
                    followed.added_to |= changed
                    followed.backward = frames.current_line()
                followed.left = now

    def gradients_ready(self, optimizer: Optimizer) -> None:
        followed = self._followed.get(optimizer)
        if followed is None:
            return
        # Clipping changes the values in place. A gradient that was assigned by hand is another tensor.
        now = _states(optimizer, followed.left)
        is_stale = any(key in followed.added_to and state[0] == followed.left[key][0] for key, state in now.items())
        followed.stale_steps = followed.stale_steps + 1 if is_stale else 0
        if followed.stale_steps == 2:
            self._tell(optimizer, followed)

    def after_step(self, optimizer: Optimizer) -> None:
        if optimizer.steps >= _STEPS:
            self._followed.pop(optimizer, None)
            return
        followed = self._followed.setdefault(optimizer, _Followed())
        chosen = spread([each for each in optimizer.parameters() if gradient(each) is not None], _PARAMETERS)
        followed.left, followed.added_to, followed.passes = _states(optimizer, set(map(id, chosen))), set(), 0
        for dead in [each for each in self._followed if each.optimizer() is None and each.steps != 2]:
            del self._followed[dead]

    def conclude(self) -> None:
        for optimizer, followed in self._followed.items():
            if optimizer.steps == 2 and followed.stale_steps:
                self._tell(optimizer, followed)

    def _tell(self, optimizer: Optimizer, followed: _Followed) -> None:
        self.watch.tell(
            "zero-grad-missing",
            optimizer.line,
            "the gradients are not cleared between two steps",
            label="steps with the sum of all earlier gradients",
            help="call `zero_grad()` once for each step",
            trace=[(followed.backward, "this adds to the gradients that the previous step has used")],
            severity="error",
        )


def _states(optimizer: Optimizer, wanted: set[int] | dict[int, tuple[int, float]]) -> dict[int, tuple[int, float]]:
    found = {}
    for parameter in optimizer.parameters():
        if id(parameter) in wanted and (grad := gradient(parameter)) is not None:
            value = fingerprint(grad)
            if value and math.isfinite(value):
                found[id(parameter)] = 0 if grad.is_sparse else grad._cdata, value
    return found
