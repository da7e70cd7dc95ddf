"""Softmax and sigmoid, and what applies one to the result of another."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Event
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.events import Applied
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.tensors import Tensor

# What takes raw scores, and the activation that spoils them.
_TAKES_SCORES = {
    "cross_entropy": "softmax",
    "nll_loss": "softmax",
    "softmax": "softmax",
    "log_softmax": "softmax",
    "Categorical": "softmax",
    "binary_cross_entropy_with_logits": "sigmoid",
    "sigmoid": "sigmoid",
}


@dataclass(frozen=True)
class ActivatedAgain(Event):
    guard: Guard
    first: Operation
    consumer: str


@dataclass(frozen=True)
class SoftmaxOverTheBatch(Event):
    """No `dim` is given for a tensor of three dimensions."""


def _applied(m: Machine, event: Applied) -> None:
    name, options = event.name, event.options
    # Unreduced, `nll_loss` only picks each row's entry, as focal losses do.
    if options is None or (name == "nll_loss" and m.constant(options.named("reduction")) == "none"):
        return
    for guard, tensor in cases(m, event.operands[0][0], Tensor):
        if tensor.operation and tensor.operation.name == _TAKES_SCORES[name]:
            m.emit(ActivatedAgain(m.scene(event.site), guard, tensor.operation, name))
        dimension = options.keywords.get("axis") or options.argument(0, "dim")
        if name.endswith("softmax") and (dimension is ABSENT or is_none(dimension)) and tensor.shape.rank == 3:
            m.emit(SoftmaxOverTheBatch(m.scene(event.site)))


def register(registry: Registry) -> None:
    registry.on(Applied, _applied, *_TAKES_SCORES)
