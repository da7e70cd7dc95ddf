"""Records whether the graph of each pass is used, and how long it lives.

A hook on the first and last nodes of a model's pass tells both: a backward pass calls it, and it dies with the graph.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..protocol import Line
from .events import Call, Check, Model, Operation, Optimizer
from .keepers import Keepers
from .predictions import is_loss
from .values import first_node, next_node_number, node_of
from .watch import Watch

_PASSES = 64  # at each place
_PLACES = 256
_OUTPUTS = 4
_STEPS = 2
PILE = 4  # a loop's variables may hold the last graph, the one before and the best one


class _Hook:
    def __init__(self, place: Place) -> None:
        self._place = place

    def __call__(self, gradients: Any) -> None:
        if not self._place.is_used:
            self._place.is_used, self._place.pile, self._place.keeper = True, 0, None


@dataclass
class Place:
    """The passes of one model that the same lines lead to."""

    model: Model
    is_training: bool
    graphs: list[tuple[weakref.ref[_Hook], int]] = field(default_factory=list)  # with the steps before each
    is_used: bool = False
    is_repeated: bool = False  # twice in a row, with no backward pass in between
    backward_passes: int = -1
    loss: Line | None = None
    is_sampled: bool = False  # several passes for one loss, as in Monte Carlo dropout
    pile: int = 0  # the most graphs that were alive at once; of earlier steps, once one is used
    is_bounded: bool = False
    keeper: Line | None = None


class GraphLifetimes(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.places: dict[tuple[Any, ...], Place] = {}
        self._unscored: Place | None = None
        self._start: int | None = None
        self.optimized: set[Model] = set()  # unlike a teacher
        self._keepers = Keepers(watch)
        watch.add(self._keepers)

    def before_call(self, call: Call) -> None:
        self._start = next_node_number()

    def after_call(self, call: Call, outputs: list[Tensor]) -> None:
        key = (call.lines, call.is_training, call.model)
        if not (call.has_grad and call.lines and (key in self.places or len(self.places) < _PLACES)):
            return
        # A change in place gives a view another node, and leaves that of its base in the graph.
        bases = [each if each._base is None else each._base for each in outputs[:_OUTPUTS]]
        nodes = [each for each in map(node_of, bases) if hasattr(each, "register_prehook")]
        if not nodes:
            return
        place = self.places.setdefault(key, Place(call.model, call.is_training))
        if len(place.graphs) >= _PASSES:
            return
        self._measure(place)
        hook = _Hook(place)
        for node in (*nodes, first_node(nodes[0], self._start)):
            node.register_prehook(hook)
        place.graphs.append((weakref.ref(hook), self.watch.steps))
        is_repeated = place.backward_passes == self.watch.backward_passes
        place.is_repeated |= is_repeated
        place.backward_passes = self.watch.backward_passes
        place.is_sampled |= is_repeated and self._unscored is place
        self._unscored = place if call.is_training and is_repeated and not place.is_used else None
        self.watch.listen(self, bool(self._unscored))

    def _measure(self, place: Place) -> None:
        alive = [(number, steps) for number, (hook, steps) in enumerate(place.graphs) if hook()]
        # Until their backward pass, the graphs of one step are needed, as in an episode or through time.
        pile = len({steps for _, steps in alive if steps < self.watch.steps}) if place.is_used else len(alive)
        is_unbroken = bool(alive) and alive[-1][0] - alive[0][0] == len(alive) - 1
        if pile > place.pile and is_unbroken:
            place.pile = pile
            if pile >= 2 and not place.keeper:
                self._keepers.search(lambda line: setattr(place, "keeper", line), of_graphs=True)
        elif pile == place.pile >= PILE and 0 < alive[0][0] < pile:
            place.is_bounded = True  # a window drops its oldest graph for each new one, and an epoch's list all at once

    def operation(self, operation: Operation) -> None:
        if self._unscored and is_loss(operation.name) and not self.watch.in_backward:
            self._unscored.loss, self._unscored = operation.line, None
            self.watch.listen(self, False)

    def after_step(self, optimizer: Optimizer) -> None:
        self.watch.listen(self, False)
        if optimizer.steps <= _STEPS:
            self.optimized.update(
                each for each in self.watch.models.values() if each.has_parameters and optimizer.trains(each)
            )
