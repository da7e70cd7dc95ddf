"""Softmax and sigmoid, and what applies one to the result of another."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value, is_none
from torchlint.library.places import cases
from torchlint.library.tensors import Tensor
from torchlint.library.traits import Operation
from torchlint.library.world import State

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


def take_scores(m: Machine, scores: Value, consumer: str, site: Site) -> None:
    for guard, tensor in cases(m, scores, Tensor):
        if tensor.operation and tensor.operation.name == _TAKES_SCORES.get(consumer):
            m.emit(ActivatedAgain(m.scene(site), guard, tensor.operation, consumer))


def activated(m: Machine, tensor: Tensor, operation: Operation, options: Call) -> Tensor:
    dimension = options.keywords.get("axis") or options.argument(0, "dim")
    take_scores(m, tensor, operation.name, operation.site)
    if operation.name.endswith("softmax") and (dimension is ABSENT or is_none(dimension)) and tensor.shape.rank == 3:
        m.emit(SoftmaxOverTheBatch(m.scene(operation.site)))
    result = tensor.computed(m, tensor.shape, operation)
    if "dtype" in options.keywords or len(options.positional) > 1:
        result.cells[State.DTYPE] = UNKNOWN
    return result
