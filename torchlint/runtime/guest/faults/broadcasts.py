"""A loss that compares every prediction with every target, since one of them has an axis of 1 that the other lacks."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ..protocol import Line
from .events import Check, Operation
from .values import node_of
from .watch import Watch

_STEPS = 4
_OPERATIONS = 200_000
_LOSSES = frozenset("mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss kl_div".split())
_MEETINGS = frozenset("sub rsub subtract mul multiply".split())
_ELEMENTWISE = frozenset("pow square abs neg mul rmul add radd sub rsub div truediv".split())
_NEW_AXIS = ("Unsqueeze", "View", "Reshape", "UnsafeView")


class _Meeting(NamedTuple):
    line: Line | None
    shapes: tuple[list[int], list[int]]
    result: list[int]
    shaped: tuple[Line | None, Line | None]


class Broadcasts(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._pairwise: dict[int, _Meeting] = {}  # by tensor
        self._operations = 0
        watch.listen(self)

    def operation(self, operation: Operation) -> None:
        name, args, _, result, line = operation
        self._operations += 1
        if self.watch.steps >= _STEPS or self._operations > _OPERATIONS:
            self.watch.listen(self, False)
        if not isinstance(result, Tensor):
            return
        operands = [each for each in args[:2] if isinstance(each, Tensor)]
        if self._pairwise and self._follow(operation, operands):
            return
        if len(operands) == 2 and (name in _LOSSES or name in _MEETINGS) and _lacks_an_axis(*operands):
            first, second = operands
            shaped = self.watch.origin(first).shaped, self.watch.origin(second).shaped
            meeting = _Meeting(line, (list(first.shape), list(second.shape)), _broadcast(first, second), shaped)
            if name in _LOSSES:
                self._tell(meeting, None)
            elif result.requires_grad and not self._is_meant(first, second, line):
                self._pairwise[id(result)] = meeting

    def _is_meant(self, first: Tensor, second: Tensor, line: Line | None) -> bool:
        """A matrix of pairs is made by adding the axis just for that, or from one tensor."""
        column = first if first.dim() > second.dim() else second
        if _base(first) is _base(second) or type(node_of(column)).__name__.startswith(_NEW_AXIS):
            return True
        return column._base is not None and self.watch.origin(column).shaped == line

    def _follow(self, operation: Operation, operands: list[Tensor]) -> bool:
        """The mean of all pairs says nothing about any one. A meant matrix is masked, or reduced along one axis."""
        sources = [self._pairwise.get(id(each)) for each in operands if each.dim()]
        self._pairwise.pop(id(operation.result), None)
        meeting = sources[0] if sources and all(sources) else None
        if meeting is None or any(list(each.shape) != meeting.result for each in operands if each.dim()):
            return False
        if operation.name in _ELEMENTWISE:
            self._pairwise[id(operation.result)] = meeting
        elif operation.name in ("mean", "sum") and not operation.result.dim():
            self._tell(meeting, operation.line)
        return True

    def _tell(self, meeting: _Meeting, reduced: Line | None) -> None:
        first, second = meeting.shapes
        self.watch.tell(
            "loss-broadcasts",
            meeting.line,
            f"the loss gets tensors of {first} and {second}, which broadcast to {meeting.result}",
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
