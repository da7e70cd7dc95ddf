"""Softmax and sigmoid, and what gets a result with one too many of them, or one too few."""

from __future__ import annotations

from torchlint.flow.events import Event
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.events import Applied
from torchlint.library.facts.gradients import Gradient, Operation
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
_TAKES_PROBABILITIES = ("Categorical", "Bernoulli", "binary_cross_entropy")


class ScoresTakenAsProbabilities(Event):
    guard: Guard
    last: Operation
    consumer: str


class ActivatedAgain(Event):
    guard: Guard
    first: Operation
    consumer: str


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


def _given_as_probabilities(m: Machine, event: Applied) -> None:
    is_a_loss = event.name == "binary_cross_entropy"
    if event.options is None:
        return
    given = event.operands[0][0] if is_a_loss else event.options.argument(0, "probs")
    for guard, tensor in cases(m, given, Tensor):
        last = tensor.operation
        # Fixed weights may only smooth a map of probabilities.
        is_trained = any(each.is_tracked for _, each in cases(m, tensor.gradient, Gradient))
        if last and (last.name == "log_softmax" or (last.name == "layer" and (is_trained or not is_a_loss))):
            m.emit(ScoresTakenAsProbabilities(m.scene(event.site), guard, last, event.name))


def register(registry: Registry) -> None:
    registry.on(Applied, _given_as_probabilities, *_TAKES_PROBABILITIES)
    registry.on(Applied, _applied, *_TAKES_SCORES)
