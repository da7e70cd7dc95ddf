"""A loss that compares every prediction with every target, since one of them has an axis of 1 that the other lacks."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ..protocol import Line
from .events import Call, Check, Operation
from .values import node_of
from .watch import Watch

_STEPS = 3  # after a model is first called from somewhere
_OPERATIONS = 200_000
_LOSSES = frozenset("mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss kl_div".split())
_SUMS = frozenset("add radd sub rsub subtract neg".split())
_PRODUCTS = frozenset("mul rmul multiply div truediv".split())
_MEETINGS = _LOSSES | _SUMS | _PRODUCTS
_ELEMENTWISE = _SUMS | _PRODUCTS | {"pow", "square", "abs", "detach"}


class _Meeting(NamedTuple):
    line: Line | None
    shapes: tuple[list[int], list[int]]
    result: list[int]
    shaped: tuple[Line | None, Line | None]
    is_linear: bool  # then the mean of all pairs is the mean that was meant


class Broadcasts(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._pairwise: dict[int, _Meeting] = {}  # by tensor
        self._operations = 0
        self._until = _STEPS
        self._callers: set[tuple[Line, ...]] = set()
        watch.listen(self)

    def before_call(self, call: Call) -> None:
        if self._operations < _OPERATIONS and call.lines not in self._callers:
            self._callers.add(call.lines)
            self._until = self.watch.steps + _STEPS
            self.watch.listen(self)

    def operation(self, operation: Operation) -> None:
        name, args, _, result, line = operation
        self._operations += 1
        if self.watch.steps >= self._until or self._operations > _OPERATIONS:
            self.watch.listen(self, False)
        if not isinstance(result, Tensor):
            return
        operands = [each for each in args[:2] if isinstance(each, Tensor)]
        if self._pairwise and self._follow(operation, operands):
            return
        if len(operands) == 2 and name in _MEETINGS and _lacks_an_axis(*operands):
            first, second = operands
            shaped = self.watch.origin(first).shaped, self.watch.origin(second).shaped
            shapes = list(first.shape), list(second.shape)
            meeting = _Meeting(line, shapes, _broadcast(first, second), shaped, name not in _PRODUCTS)
            if name in _LOSSES:
                self._tell(meeting, None)
            elif not self._is_meant(first, second, line):
                self._pairwise[id(result)] = meeting

    def _is_meant(self, first: Tensor, second: Tensor, line: Line | None) -> bool:
        """A matrix of pairs is made by adding the axis just for that, or from one tensor."""
        column = first if first.dim() > second.dim() else second
        if _base(first) is _base(second) or type(node_of(column)).__name__.startswith("Unsqueeze"):
            return True
        return column._base is not None and self.watch.origin(column).shaped == line

    def _follow(self, operation: Operation, operands: list[Tensor]) -> bool:
        """The mean of all pairs says nothing about any one. A meant matrix is masked, or reduced along one axis."""
        name, result = operation.name, operation.result
        sources = {id(each): self._pairwise.get(id(each)) for each in operands}
        self._pairwise.pop(id(result), None)
        meeting = next(filter(None, sources.values()), None)
        if meeting is None:
            return False
        for each in operands:
            if list(each.shape) not in ([meeting.result] if sources[id(each)] else [[], *meeting.shapes]):
                return False
        is_single = sum(each.dim() > 0 for each in operands) == 1
        if (name in _LOSSES and any(each.requires_grad for each in operands) and not all(sources.values())) or (
            name in ("mean", "sum") and not result.dim() and result.requires_grad and not meeting.is_linear
        ):
            self._tell(meeting, operation.line)
        elif name in _ELEMENTWISE:
            is_linear = name in _SUMS or (name in _PRODUCTS and is_single)
            self._pairwise[id(result)] = meeting._replace(is_linear=meeting.is_linear and is_linear)
        return True

    def _tell(self, meeting: _Meeting, reduced: Line | None) -> None:
        first, second = meeting.shapes
        self.watch.tell(
            "loss-broadcasts",
            meeting.line,
            f"tensors of {first} and {second} broadcast to {meeting.result} in the loss",
            label="compares every prediction with every target",
            help="give both the same shape, with `squeeze` or `unsqueeze`",
            trace=[
                *(
                    (line, f"the tensor {shape} gets its shape here")
                    for line, shape in zip(meeting.shaped, meeting.shapes)
                ),
                (reduced, "and all pairs are reduced to one number"),
            ],
            severity="warning" if reduced else "error",
        )


def _lacks_an_axis(first: Tensor, second: Tensor) -> bool:
    if abs(first.dim() - second.dim()) != 1 or first.is_nested or second.is_nested:
        return False
    longer, shorter = sorted((list(first.shape), list(second.shape)), key=len, reverse=True)
    is_same = any(longer[at] == 1 and longer[:at] + longer[at + 1 :] == shorter for at in range(1, len(longer)))
    return is_same and _broadcast(first, second) not in (longer, [1, *shorter])


def _broadcast(first: Tensor, second: Tensor) -> list[int]:
    longer, shorter = sorted((list(first.shape), list(second.shape)), key=len, reverse=True)
    return list(map(max, longer, [1, *shorter]))


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
