"""A model that is evaluated in training mode.

Much else runs in that mode under `no_grad`: teachers, samplers, recalibration. So the result is followed, and it counts
as an evaluation if it is compared with targets and nothing is trained on it.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

from torch import Tensor, nn

from .. import frames
from ..protocol import Line
from .events import Call, Check, Model, Operation, Optimizer, unwrapped
from .predictions import Predictions, mode_dependence
from .values import fingerprint, tensors_of
from .watch import ByIdentity, Watch

_CALLS = 3  # of a model in training mode, in which its layers are looked at
_TRIES = 4  # for each line
_PASSES = 64  # in one try
_OPERATIONS = 20_000


@dataclass
class _Suspect:
    model: Model
    lines: tuple[Line, ...]
    inputs: list[float | None]
    loaded: Line | None
    predictions: Predictions
    layer: tuple[Line | None, str] | None = None
    passes: int = 0
    operations: int = 0
    is_sampled: bool = False


class EvalNotEntered(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._running: Model | None = None
        self._suspects: dict[tuple[Line, ...], _Suspect] = {}
        self._current: _Suspect | None = None
        self._batches: list[object] = [None, None]  # the last two of training
        self._tries: dict[tuple[Line, ...], int] = {}
        self._asked_for: ByIdentity[bool] = ByIdentity()  # `train()` is called, and no training has followed yet
        self._loaded: ByIdentity[Line | None] = ByIdentity()
        self._training_calls: weakref.WeakKeyDictionary[Model, int] = weakref.WeakKeyDictionary()

    def before_switch(self, module: nn.Module, is_training: bool) -> None:
        if is_training:
            for each in self.watch.models_in(module):
                self._asked_for.set(each, True)

    def loaded(self, module: nn.Module, weights: object, result: object) -> None:
        self._loaded.set(unwrapped(module), frames.current_line())

    def before_call(self, call: Call) -> None:
        module, self._current, self._running = unwrapped(call.model.module()), None, None
        for suspect in self._suspects.values():
            suspect.predictions.feed(tensors_of(call.inputs), is_own=suspect.model is call.model)
        if call.is_training and call.has_grad:
            if self._asked_for.get(module):
                self._asked_for.set(module, False)
            self._batches = [self._batches[-1], _batch(call)]
            count = self._training_calls[call.model] = self._training_calls.get(call.model, 0) + 1
            self._running = call.model if count <= _CALLS and not call.model.mode_dependence else None
        elif call.is_training and not self._asked_for.get(module) and self._is_worth_following(call):
            inputs = [_identity(each) for each in tensors_of(call.inputs)]
            for earlier in self._suspects.values():  # Monte Carlo dropout
                earlier.is_sampled |= earlier.model is call.model and earlier.inputs == inputs
            new = _Suspect(call.model, call.lines, inputs, self._loaded.get(module), Predictions())
            self._current, self._running = self._suspects.setdefault(call.lines, new), call.model
            self._current.passes += 1
        self._listen()

    def _is_worth_following(self, call: Call) -> bool:
        if self._batches[-1] == _batch(call) != self._batches[0]:  # a figure for the mini-batch that was trained on
            return False
        suspect = self._suspects.get(call.lines)
        return self._tries.get(call.lines, 0) < _TRIES and not (suspect and suspect.passes >= _PASSES)

    def after_call(self, call: Call, outputs: list[Tensor]) -> None:
        if self._current and self._current.layer:
            self._current.predictions.add(outputs)
        elif self._current:
            self._tries[call.lines] = self._tries.get(call.lines, 0) + 1
            del self._suspects[call.lines]
        self._current = self._running = None
        self._listen()

    def _listen(self) -> None:
        is_following = any(each.operations < _OPERATIONS for each in self._suspects.values())
        self.watch.listen(self, bool(self._running) or is_following)

    def operation(self, operation: Operation) -> None:
        if self._running and (name := mode_dependence(operation)):
            self._running.mode_dependence = self._running.mode_dependence or (operation.line, name)
            if self._current:
                self._current.layer = self._current.layer or (operation.line, name)
        if self._current:
            self._current.predictions.follow_inside(operation)
        for suspect in self._suspects.values():
            suspect.operations += not self.watch.in_call or suspect.passes >= _PASSES
            suspect.predictions.follow(operation)

    def after_step(self, optimizer: Optimizer) -> None:
        self._judge(is_over=False)

    def conclude(self) -> None:
        self._judge(is_over=self.watch.is_complete or not (self.watch.optimizers or self.watch.has_failed))

    def _judge(self, is_over: bool) -> None:
        suspects, self._suspects = self._suspects, {}
        self._listen()
        for suspect in suspects.values():
            self._tries[suspect.lines] = self._tries.get(suspect.lines, 0) + 1
            if not (suspect.is_sampled or suspect.predictions.is_reused):
                self._tell_if_evaluated(suspect, is_over)

    def _tell_if_evaluated(self, suspect: _Suspect, is_over: bool) -> None:
        """Classes that are chosen in the middle of training may be an agent's actions, or labels."""
        predictions = suspect.predictions
        is_trained = suspect.model in self._training_calls and self.watch.backward_passes
        is_deployed = suspect.loaded and not (self.watch.steps or self.watch.backward_passes)
        is_final = is_over and (predictions.chosen or (is_deployed and predictions.is_read))
        if suspect.layer and suspect.lines and (is_trained or suspect.loaded) and (predictions.scored or is_final):
            self.watch.tell(
                "eval-not-entered",
                suspect.lines[0],
                "the model is evaluated without `eval()`",
                label=f"{suspect.layer[1]} behaves as in training",
                help="call `model.eval()` first: `no_grad` doesn't do that",
                trace=[
                    (None if is_trained else suspect.loaded, "loading weights leaves it in training mode"),
                    (suspect.layer[0], "this depends on the mode"),
                    (predictions.scored or predictions.chosen, "the result is used, and nothing is trained on it"),
                    *((line, "reached through this call") for line in suspect.lines[1:2]),
                ],
            )


def _batch(call: Call) -> object:
    """Within one function the last batch outlives the making of the next, so they have different ids."""
    return call.lines[1:], [id(each) for each in tensors_of(call.inputs)[:1]]


def _identity(tensor: Tensor) -> float | None:
    return fingerprint(tensor if tensor.is_floating_point() or type(tensor) is not Tensor else tensor.float())
