"""The first NaN or infinity that spoils the weights, or that the loss never recovers from.

One that a scaler or the program itself steps around does neither.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .. import frames
from ..protocol import Line
from .events import Check, Optimizer
from .nan_sources import Source, Sources
from .values import gradient, has_nan, is_finite, spread
from .watch import Watch

_PASSES = 2000  # reading the loss waits for the GPU
_STEPS = 200
_PARAMETERS = 4  # after the first steps
_FIRST_STEPS = 3
_FOR_GOOD = 3
_FILLS = frozenset("masked_fill masked_fill_ fill_ full full_like new_full tensor where".split())


class _Loss(NamedTuple):
    source: Source | None
    backward: Line | None
    step: int
    is_nan: bool


class NonFinite(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._sources = Sources(watch)
        self._loss: _Loss | None = None  # the first that wasn't finite, since one that was
        self._spoiled: _Loss | None = None  # the first since the last step
        self._bad_passes = 0
        self._masks: set[int] = set()  # parameters that aren't finite from the start
        self._backward: Line | None = None
        self._is_told = False
        watch.add(self._sources)

    def before_backward(self, losses: list[Tensor]) -> None:
        if self._is_told or self.watch.backward_passes > _PASSES:
            return
        self._backward = frames.current_line()
        bad = next((each for each in losses if not is_finite(each)), None)
        # A scaled loss overflows float16 on purpose, until the scale has come down.
        if bad is None or (bad.dtype is torch.float16 and not has_nan(bad)):
            self._loss, self._bad_passes = None, 0
            return
        loss = _Loss(self._sources.of(bad), self._backward, self.watch.steps + 1, has_nan(bad))
        self._loss, self._spoiled = self._loss or loss, self._spoiled or loss
        self._bad_passes += 1

    def before_step(self, optimizer: Optimizer) -> None:
        if optimizer.steps == 1:
            self._masks |= {id(each) for each in optimizer.parameters() if not is_finite(each)}

    def after_step(self, optimizer: Optimizer) -> None:
        spoiled, in_backward = self._spoiled, self._sources.in_backward
        self._spoiled = self._sources.in_backward = None
        if self._is_told or not (optimizer.steps <= _STEPS or spoiled):
            return
        parameters = [each for each in optimizer.parameters() if each.requires_grad and id(each) not in self._masks]
        if not (optimizer.steps <= _FIRST_STEPS or spoiled or in_backward):
            parameters = list(spread(parameters[::-1], _PARAMETERS))  # a NaN spreads to the first layers
        bad = next((each for each in parameters if not is_finite(each)), None)
        if bad is None:
            return
        weights = (optimizer.line, f"step {optimizer.steps} writes it into the weights")
        if spoiled:
            self._tell_of_the_loss(spoiled, weights)
        elif in_backward:
            message = (
                f"the gradient of `{in_backward.operation}` is {_word(in_backward.is_nan)}, though the loss is finite"
            )
            remedy = "keep its argument away from where it has no derivative, with `clamp` or an epsilon"
            if in_backward.infinity:
                remedy = "mask its input and not its result: a gradient of 0 times a NaN is still a NaN"
            self._tell(in_backward.line, message, remedy, (self._backward, "this backward pass computes it"), weights)
        elif is_finite(gradient(bad)):
            message = f"step {optimizer.steps} makes weights {_word(has_nan(bad))}, though the loss is finite"
            self._tell(optimizer.line, message, "look at the learning rate and `eps`, and at the weights' dtype")
        else:
            remedy = "find the operation with `torch.autograd.set_detect_anomaly(True)`"
            self._tell(self._backward, "the gradients aren't finite, though the loss is", remedy, weights)

    def conclude(self) -> None:
        if self._is_told:
            return
        if self._loss and self._bad_passes >= min(_FOR_GOOD, self.watch.backward_passes):
            self._tell_of_the_loss(self._loss)
        elif self.watch.has_failed and (source := self._sources.last_scalar) and source.is_nan:
            self._tell_of_the_loss(_Loss(source, None, self.watch.steps + 1, True))  # the program's own test stopped it

    def _tell_of_the_loss(self, loss: _Loss, *later: tuple[Line | None, str]) -> None:
        source = loss.source
        trace = [(loss.backward, f"the loss is {_word(loss.is_nan)} in step {loss.step}"), *later]
        if source is None or source.line is None:
            message = f"the loss is {_word(loss.is_nan)} in step {loss.step}"
            self._tell(loss.backward, message, "look at this batch, and at the learning rate", *later)
            return
        # An infinity that was filled in is a mask. One that was computed is the cause of the NaN that follows.
        if source.infinity and source.infinity.line and source.infinity.operation not in ("", "weights", *_FILLS):
            trace.insert(0, (source.line, f"`{source.operation}` turns it into a NaN"))
            source = source.infinity
        elif source.infinity:
            trace.insert(0, (source.infinity.line, "it gets infinities from here"))
        what = "a NaN" if source.is_nan else "an infinity"
        if source.operation in ("", "weights"):
            message = (
                f"{what} comes in with {'these weights' if source.operation else 'this data'}, and reaches the loss"
            )
            self._tell(source.line, message, "remove or fill in such values first", *trace)
        else:
            remedy = (
                "keep its arguments in range: an epsilon, `clamp`, a row that isn't all masked, a lower learning rate"
            )
            self._tell(source.line, f"`{source.operation}` makes {what}, which reaches the loss", remedy, *trace)

    def _tell(self, line: Line | None, message: str, remedy: str, *trace: tuple[Line | None, str]) -> None:
        self._is_told = True
        self.watch.listen(self._sources, False)
        label = "from here on, nothing is learnt"
        self.watch.tell("non-finite-value", line, message, label=label, help=remedy, trace=trace, severity="error")


def _word(is_nan: bool) -> str:
    return "NaN" if is_nan else "infinite"
