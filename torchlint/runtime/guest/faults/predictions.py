"""Follows a model's result through the operations after it, to see what it is for."""

from __future__ import annotations

from torch import Tensor

from ..protocol import Line
from ..tensors import tensors_in
from .events import Operation

# After these, it is still one prediction of the model for each sample.
_KEEPING = frozenset(
    "argmax max topk softmax log_softmax sigmoid exp round gt ge lt le view view_as reshape squeeze unsqueeze flatten "
    "getitem t T transpose permute contiguous cat to cpu cuda type type_as float double long int bool data detach "
    "clone expand_as mul div add".split()
)
_SPREADS = frozenset("std var std_mean var_mean quantile".split())
_CHOICES = ("argmax", "max", "topk")
_ERRORS = ("pow", "square", "abs")


def is_loss(name: str) -> bool:
    return name.endswith("_loss") or "cross_entropy" in name


class Predictions:
    """Tensors are known by their ids. Every result takes its id over, so that of a dead tensor does no harm."""

    def __init__(self) -> None:
        self.scored: Line | None = None  # compared with targets
        self.chosen: Line | None = None  # turned into classes
        self.scored_inside: Line | None = None  # by a model that is given the targets
        self.is_read = False
        self.is_reused = False  # in training, by the model itself, or for its spread
        self._kinds: dict[int, tuple[str, object]] = {}

    def add(self, outputs: list[Tensor]) -> None:
        self._kinds.update({id(each): ("prediction", each.shape) for each in outputs})
        if any(each.dim() == 0 for each in outputs):
            self.scored = self.scored or self.scored_inside

    def follow_inside(self, operation: Operation) -> None:
        if is_loss(operation.name) and not self.scored_inside and any(map(_varies, tensors_in(operation.args[1:2]))):
            self.scored_inside = operation.line

    def feed(self, inputs: list[Tensor], is_own: bool) -> None:
        self.is_reused |= is_own and any(map(self._kind, inputs))

    def _kind(self, tensor: Tensor) -> str:
        """A loader's worker or NumPy makes tensors unseen, so the shape must fit too."""
        kind, shape = self._kinds.get(id(tensor), ("", None))
        return kind if kind and shape == tensor.shape else ""

    def follow(self, operation: Operation) -> None:
        name, args, kwargs, result, line = operation
        inputs, results = tensors_in((*args, *kwargs.values())), tensors_in([result])
        kinds = [self._kind(each) for each in inputs]
        if not any(kinds):
            for each in results:
                self._kinds.pop(id(each), None)
            return
        others = [each for each, kind in zip(inputs, kinds) if not kind and each.numel() > 1]
        is_direct = set(kinds) <= {"prediction", ""} and (name == "cat" or kinds.count("prediction") == 1)
        self.is_read = True
        self.is_reused |= name in _SPREADS or any(each.requires_grad for each in results)
        has_targets = is_direct and any(map(_varies, others)) if name in ("eq", "ne", "sub") or is_loss(name) else False
        if (has_targets and name != "sub") or (name in _ERRORS and kinds == ["error"]):
            self.scored = self.scored or line
        if is_direct and name in _CHOICES and results[0].dim() < inputs[0].dim() + (name == "topk"):
            self.chosen = self.chosen or line
        is_kept = is_direct and name in _KEEPING and not (others and name in ("mul", "div", "add"))
        kind = "prediction" if is_kept else "error" if has_targets and name == "sub" else "derived"
        self._kinds.update({id(each): (kind, each.shape) for each in results})


def _varies(targets: Tensor) -> bool:
    """A discriminator's are all ones, or all zeros."""
    return type(targets) is Tensor and not targets.is_meta and bool(targets.detach().min() != targets.detach().max())


def mode_dependence(operation: Operation) -> str:
    """torch's functional layers hand all their options to a mode by keyword."""
    options = operation.kwargs
    if not options.get("training"):
        return ""
    if "dropout" in operation.name and options.get("p"):
        return "dropout"
    return "batch norm" if operation.name == "batch_norm" and operation.args[1] is not None else ""
