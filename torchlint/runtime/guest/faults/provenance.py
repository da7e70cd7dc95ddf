"""Where the weights of a model come from, and when they came."""

from __future__ import annotations

import sys
import weakref
from typing import NamedTuple

from torch import Tensor, nn

from .. import frames
from ..protocol import Line
from .events import Call, Check, Model, Operation, Optimizer
from .values import gradient, node_of, tensors_of
from .watch import ByIdentity, Watch

_DRAWS = frozenset("uniform_ normal_ kaiming_uniform_ rand randn".split())
_OPERATIONS = 100_000


class Registration(NamedTuple):
    tick: int
    lines: list[Line]  # of the constructors, innermost first


class Provenance(Check):
    """Tensors are known by the lines that made them, which outlast a move to another device."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.late: ByIdentity[Registration] = ByIdentity()  # layers that got a parameter while an optimizer existed
        self.downstream: weakref.WeakKeyDictionary[Model, Line] = weakref.WeakKeyDictionary()  # fed by another model
        self._drawn: set[tuple[Line, ...]] = set()
        self._filled: set[tuple[Line, ...]] = set()
        self._learnt: set[int] = set()  # parameters that were loaded or trained
        self._operations = 0
        watch.listen(self)

    def is_untrained(self, parameters: list[Tensor]) -> bool:
        """They still have their random start: nothing has loaded, copied or trained them."""
        if not self._learnt.isdisjoint(map(id, parameters)):
            return False
        made = [self.watch.origin(each).made for each in parameters if each.dim() > 1]
        return bool(made) and all(each and each in self._drawn and each not in self._filled for each in made)

    def operation(self, operation: Operation) -> None:
        self._operations += 1
        if self.watch.steps or self._operations > _OPERATIONS:
            self.watch.listen(self, False)
            if not self.watch.steps:  # a later copy would go unseen
                self._drawn.clear()
        elif operation.name in _DRAWS:
            self._drawn.add(self.watch.origin(operation.result).made)
        elif operation.name == "copy_":
            self._filled.add(self.watch.origin(operation.result).made)

    def loaded(self, module: nn.Module, weights: object, result: object) -> None:
        self._learnt.update(map(id, nn.Module.parameters(module)))

    def after_step(self, optimizer: Optimizer) -> None:
        if optimizer.steps == 1:
            self._learnt.update(id(each) for each in optimizer.parameters() if gradient(each) is not None)

    def parameter_registered(self, module: nn.Module) -> None:
        is_running = self.watch.in_call or self.watch.in_backward  # FSDP swaps parameters then
        if self.watch.optimizers and (not is_running or _is_in_a_constructor()):
            self.late.set(module, Registration(next(self.watch.ticks), frames.constructing_lines()))

    def before_call(self, call: Call) -> None:
        if call.model.calls == 1 and call.lines and any(map(node_of, tensors_of(call.inputs))):
            self.downstream[call.model] = call.lines[0]


def _is_in_a_constructor() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and (frames.is_ours(frame.f_code.co_filename) or frame.f_code.co_name == "__setattr__"):
        frame = frame.f_back
    return frame.f_code.co_name == "__init__"
