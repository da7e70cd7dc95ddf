"""Training that goes on in the mode that an evaluation has left behind.

A model that is put into evaluation mode to be trained in it, or that comes so from `from_pretrained`, is left alone.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from types import CodeType

from torch import Tensor, nn

from .. import frames
from ..protocol import Line
from .events import Call, Check, Model, Optimizer, unwrapped
from .places import is_called_by_user
from .watch import ByIdentity, Watch

_MOST_TRIES = 8


@dataclass
class _Switch:
    """One call of `eval()` by the user."""

    lines: list[Line]
    function: CodeType
    was_training: bool
    evaluation: Line | None = None  # a pass since then that nothing was trained by
    is_left: bool = False  # that pass was in the function that called `eval()`
    passes: list[tuple[Line, bool]] = field(default_factory=list)  # with gradients; and whether in that function
    training: Line | None = None
    tries: int = 0


class EvalNotLeft(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._switches: ByIdentity[_Switch | None] = ByIdentity()
        self._trained: weakref.WeakKeyDictionary[Model, set[int]] = weakref.WeakKeyDictionary()  # by these optimizers
        self._in_training_mode: weakref.WeakSet[Model] = weakref.WeakSet()  # since the last step, like the next
        self._in_eval_mode: weakref.WeakKeyDictionary[Model, _Switch] = weakref.WeakKeyDictionary()

    def before_switch(self, module: nn.Module, is_training: bool) -> None:
        caller = next(frames.own_frames(), None)
        if is_training or caller is None or not is_called_by_user():
            return
        earlier = self._switches.get(unwrapped(module))
        was_training = module.training or bool(earlier and earlier.was_training)
        lines = frames.current_lines()[:2]
        for each in self.watch.models_in(module):
            self._switches.set(each, _Switch(lines, caller.f_code, was_training))

    def before_call(self, call: Call) -> None:
        module = unwrapped(call.model.module())
        if call.is_training:
            if call.has_grad:
                self._in_training_mode.add(call.model)
            if self._switches.get(module):
                self._switches.set(module, None)
            return
        switch = self._switches.get(module)
        if switch is None or switch.tries > _MOST_TRIES or not call.lines:
            return
        is_inside = any(frame.f_code is switch.function for frame in frames.own_frames())
        if not call.has_grad:
            switch.evaluation, switch.is_left = call.lines[0], is_inside
        else:
            switch.passes = [*switch.passes[:1], (call.lines[0], is_inside)]
            self._in_eval_mode[call.model] = switch

    def before_backward(self, losses: list[Tensor]) -> None:
        for switch in self._in_eval_mode.values():
            if switch.passes:
                (first, was_inside), (last, is_inside) = switch.passes[0], switch.passes[-1]
                if was_inside and not is_inside:  # an evaluation with gradients on
                    switch.evaluation, switch.is_left = first, True
                switch.training, switch.passes = last, []
                switch.is_left = switch.is_left and not is_inside

    def after_step(self, optimizer: Optimizer) -> None:
        for model in list(self._in_training_mode):
            trainers = self._trained.setdefault(model, set())
            if optimizer.tick not in trainers and optimizer.steps <= _MOST_TRIES and optimizer.trains(model):
                trainers.add(optimizer.tick)
        for model, switch in list(self._in_eval_mode.items()):
            if model not in self._in_training_mode and switch.training and switch.evaluation:
                switch.tries += 1
                trainers = self._trained.get(model, set())
                # Before any training, only a function that evaluates and returns shows that the mode is a leftover.
                is_leftover = optimizer.tick in trainers if trainers else switch.is_left and switch.was_training
                if is_leftover and optimizer.trains(model):
                    self._tell(model, switch)
        self._in_training_mode.clear()
        self._in_eval_mode.clear()

    def _tell(self, model: Model, switch: _Switch) -> None:
        layers = list(nn.Module.modules(model.module()))
        layer = next(filter(_depends_on_the_mode, layers), None)
        if any(each.training and _depends_on_the_mode(each) for each in layers) or not (layer or model.mode_dependence):
            return
        name = f"`{type(layer).__name__}`" if layer else "dropout"
        self.watch.tell(
            "eval-not-left",
            switch.lines[0],
            "the model is never switched back with `train()`",
            label=f"from here on, {name} behaves as in evaluation",
            help="call `model.train()` after the evaluation, or at the start of each epoch",
            trace=[
                *((line, "reached through this call") for line in switch.lines[1:]),
                (switch.evaluation, "the model is evaluated"),
                (switch.training, "the next pass trains in evaluation mode"),
            ],
            severity="error",
        )


def _depends_on_the_mode(layer: nn.Module) -> bool:
    if isinstance(layer, nn.modules.dropout._DropoutNd):
        return bool(layer.p > 0)
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        return bool(layer.track_running_stats)
    if isinstance(layer, nn.RNNBase):
        return bool(layer.dropout > 0 and layer.num_layers > 1)
    return isinstance(layer, nn.MultiheadAttention) and layer.dropout > 0
