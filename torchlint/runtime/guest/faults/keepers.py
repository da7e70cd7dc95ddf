"""Finds the line that holds on to something of each pass: a running sum, or a list's `append`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from .. import frames
from ..protocol import Line
from .events import Call, Check, Operation
from .shield import shielded, uncompiled
from .values import is_older, next_node_number, node_of, tensors_of
from .watch import Watch

_SEARCHES = 8
_CALLS = 6  # of models, for which one search lasts
_EVENTS = 300_000
_SUMS = ("add", "add_", "iadd", "radd", "cat")
_MARK = "torchlint"


class Keepers(Check):
    """A search lasts for a few passes. It starts only once something piles up, as it slows every call down."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._found: Callable[[Line], None] | None = None
        self._of_graphs = False
        self._start: int | None = None
        self._searches = self._calls = self._events = 0

    def search(self, found: Callable[[Line], None], of_graphs: bool) -> None:
        if self._found or self._searches >= _SEARCHES:
            return
        self._searches += 1
        self._found, self._of_graphs, self._calls, self._events = found, of_graphs, 0, 0
        self.watch.listen(self, of_graphs)
        # Before 3.11 a profiler copies each frame's variables, which keeps them alive.
        if sys.version_info >= (3, 11) and sys.getprofile() is None:
            sys.setprofile(self._profile)

    def operation(self, operation: Operation) -> None:
        """A running sum is an addition whose operand came from an addition on the same line in an earlier pass."""
        node = node_of(operation.result)
        if operation.name in _SUMS and operation.line and node is not None and not self.watch.in_call:
            node.metadata[_MARK] = operation.line, self._searches, self._calls
            if any(_is_earlier(each, node.metadata[_MARK]) for each in _ancestors(node)):
                self._end(operation.line)

    @uncompiled
    def _profile(self, frame: FrameType, event: str, function: Any) -> None:
        self._events += 1
        if self._events > _EVENTS:
            sys.setprofile(None)
        elif event == "c_return" and function.__name__ == "append" and frames.is_users(frame.f_code.co_filename):
            shielded(self._appended, function.__self__, (frame.f_code.co_filename, frame.f_lineno))

    def _appended(self, container: Any, line: Line) -> None:
        if type(container) is not list or len(container) <= 2:
            return
        first, last = ([each for each in tensors_of(container[at]) if self._is_wanted(each)] for at in (0, -1))
        # Inside a model, most lists are of one pass.
        if (
            first
            and last
            and (not self.watch.in_call or (self._of_graphs and is_older(node_of(first[0]), self._start)))
        ):
            self._end(line)

    def _is_wanted(self, tensor: Tensor) -> bool:
        return bool(node_of(tensor)) if self._of_graphs else tensor.is_cuda and tensor.dim() > 0

    def before_call(self, call: Call) -> None:
        self._calls += 1
        self._start = next_node_number()
        if self._found and self._calls > _CALLS:
            self._end(None)

    def conclude(self) -> None:
        self._end(None)

    def _end(self, line: Line | None) -> None:
        found, self._found = self._found, None
        self.watch.listen(self, False)
        if sys.getprofile() == self._profile:
            sys.setprofile(None)
        if found and line:
            found(line)


def _ancestors(node: Any) -> list[Any]:
    """Two levels, for a moving average."""
    parents = [each for each, _ in node.next_functions if each is not None]
    return parents + [each for parent in parents for each, _ in parent.next_functions if each is not None]


def _is_earlier(node: Any, mark: tuple[Line, int, int]) -> bool:
    earlier = node.metadata.get(_MARK)
    return earlier is not None and earlier[0] == mark[0] and earlier != mark
