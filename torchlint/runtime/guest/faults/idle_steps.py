"""An optimizer that never has a gradient to step with."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn

from .. import frames
from ..protocol import Line
from .events import Check, Optimizer
from .places import counted
from .values import fingerprint, gradient, is_finite, leaves_of, spread
from .watch import Watch

_STEPS = 8  # later ones only look whether there is a gradient
_PASSES = 64
_PARAMETERS = 8
_OPTIMIZERS = 8
_CAUSES = ("parameters-replaced", "optimizer-before-adapter")


@dataclass
class _Idle:
    backward: Line | None = None  # that gave it gradients
    cleared: Line | None = None
    has_gradients: bool = False
    is_frozen: bool = False
    weights: list[float | None] | None = None  # just before the step


class IdleSteps(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._idle: dict[Optimizer, _Idle] = {}
        self._working: set[Optimizer] = set()
        self._backward: Line | None = None
        self._new_leaf: Line | None = None  # of a loss that depends on no parameter

    def _candidates(self) -> list[tuple[Optimizer, _Idle]]:
        live = [each for each in self.watch.optimizers.values()[:_OPTIMIZERS] if each not in self._working]
        return [(each, self._idle.setdefault(each, _Idle())) for each in live]

    def after_backward(self, losses: list[Tensor]) -> None:
        if self.watch.backward_passes > _PASSES:
            return
        self._backward = frames.current_line()
        for optimizer, idle in self._candidates():
            if not all(is_finite(gradient(each)) for each in spread(optimizer.parameters(), _PARAMETERS)):
                self._acquit(optimizer)  # such gradients are thrown away on purpose
            elif _has_gradient(optimizer):
                idle.backward, idle.has_gradients = self._backward, True
            elif idle.cleared:  # those were another loss's gradients, as a discriminator gets
                idle.backward = idle.cleared = None
        if self.watch.backward_passes == 1:
            leaves = leaves_of(losses)
            if leaves and not any(isinstance(each, nn.Parameter) for each in leaves):
                origin = self.watch.origin(leaves[0])
                self._new_leaf = origin.computed or next(iter(origin.made), None)

    def cleared(self) -> None:
        for optimizer, idle in self._idle.items():
            if idle.has_gradients and not _has_gradient(optimizer):
                idle.cleared, idle.has_gradients = frames.current_line(), False

    def before_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._working and optimizer.steps <= _STEPS:
            idle = self._idle.setdefault(optimizer, _Idle())
            idle.weights = _weights(optimizer)
            idle.is_frozen = not any(each.requires_grad for each in optimizer.parameters())

    def gradients_ready(self, optimizer: Optimizer) -> None:
        idle = self._idle.get(optimizer)
        if idle is None:
            return
        # Zeros that nobody has cleared are what the loss gives, as a hinge does.
        has_any = any(gradient(each) is not None for each in optimizer.parameters())
        if has_any and (not idle.backward or _has_gradient(optimizer)):
            self._acquit(optimizer)

    def after_step(self, optimizer: Optimizer) -> None:
        """An optimizer may need no gradients, or keep them elsewhere. With zeros, weight decay alone moves weights."""
        idle = self._idle.get(optimizer)
        if idle and idle.weights is not None:
            if not idle.cleared and (None in idle.weights or idle.weights != _weights(optimizer)):
                self._acquit(optimizer)
            idle.weights = None

    def _acquit(self, optimizer: Optimizer) -> None:
        self._working.add(optimizer)
        del self._idle[optimizer]

    def conclude(self) -> None:
        for optimizer, idle in self._idle.items():
            # Beside one that works, an optimizer may be waiting for its turn, as a discriminator's does.
            if optimizer.steps and idle.backward and (self.watch.is_complete or not self._working):
                self.watch.tell(
                    "zero-grad-before-step",
                    idle.cleared or optimizer.line,
                    "the gradients are cleared before the optimizer has used them",
                    label="so nothing is ever trained",
                    help="call `zero_grad()` after the step, or before `backward()`",
                    trace=[(idle.backward, "this computes them"), (optimizer.line, "and the step finds none")],
                    severity="error",
                )
            elif optimizer.steps >= (1 if self._backward else 2) and not self._working:
                self._tell_of_no_gradient(optimizer, idle)

    def _tell_of_no_gradient(self, optimizer: Optimizer, idle: _Idle) -> None:
        if not self.watch.told.isdisjoint(_CAUSES):
            return
        steps = f"no parameter has a gradient in {counted(optimizer.steps, 'step')}"
        if self._new_leaf and not idle.is_frozen:
            self.watch.tell(
                "graph-cut",
                self._new_leaf,
                "the loss is computed from this tensor, which has no history",
                label="no gradient gets past it to the model",
                help="compute the loss from the model's output with torch's operations alone",
                trace=[(self._backward, "the backward pass reaches no parameter"), (optimizer.line, steps)],
                severity="error",
            )
            return
        if idle.is_frozen:
            cause, remedy = "its parameters are all frozen", "give it the parameters that require a gradient"
        elif self._backward:
            cause, remedy = "the loss depends on none of its parameters", "create it from the model that is run"
        else:
            cause, remedy = "no backward pass is run", "call `loss.backward()` before the step"
        self.watch.tell(
            "step-without-effect",
            optimizer.made if self._backward or not optimizer.is_stepped_by_user else optimizer.line,
            f"the optimizer changes nothing, since {cause}",
            label="so nothing is ever trained",
            help=remedy,
            trace=[(self._backward, "the backward pass reaches none of them"), (optimizer.line, steps)],
            severity="error",
        )


def _has_gradient(optimizer: Optimizer) -> bool:
    """One that can't be read counts."""
    gradients = (gradient(each) for each in reversed(optimizer.parameters()))
    return any(each is not None and fingerprint(each) != 0 for each in gradients)


def _weights(optimizer: Optimizer) -> list[float | None]:
    return [fingerprint(each) for each in spread(optimizer.parameters(), _PARAMETERS)]
