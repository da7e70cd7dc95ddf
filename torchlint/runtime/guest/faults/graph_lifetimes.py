"""Graphs that no backward pass uses, and graphs that pile up.

A hook on the last node of a model's pass tells both: it is called by a backward pass, and it dies with the graph.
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
from .values import node_of
from .watch import Watch

_PASSES = 64  # at each place
_PLACES = 256
_OUTPUTS = 4
_STEPS = 2
_PILE = 4  # a loop's variables may hold the last graph, the one before and the best one


class _Hook:
    def __init__(self, place: _Place) -> None:
        self._place = place

    def __call__(self, gradients: Any) -> None:
        if not self._place.is_used:
            self._place.is_used, self._place.pile, self._place.keeper = True, 0, None


@dataclass
class _Place:
    """The passes of one model that the same lines lead to."""

    model: Model
    is_training: bool
    graphs: list[tuple[weakref.ref[_Hook], int]] = field(default_factory=list)  # with the steps before each
    is_used: bool = False
    is_repeated: bool = False  # twice in a row, with no backward pass in between
    backward_passes: int = -1
    loss: Line | None = None
    pile: int = 0  # the most graphs that were alive at once; of earlier steps, once one is used
    is_bounded: bool = False
    keeper: Line | None = None


class GraphLifetimes(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._places: dict[tuple[Any, ...], _Place] = {}
        self._unscored: _Place | None = None
        self._optimized: set[Model] = set()  # unlike a teacher
        self._keepers = Keepers(watch)
        watch.add(self._keepers)

    def after_call(self, call: Call, outputs: list[Tensor]) -> None:
        key = (call.lines, call.is_training, call.model)
        if not (call.has_grad and call.lines and (key in self._places or len(self._places) < _PLACES)):
            return
        # A change in place gives a view another node, and leaves that of its base in the graph.
        bases = [each if each._base is None else each._base for each in outputs[:_OUTPUTS]]
        nodes = [each for each in map(node_of, bases) if hasattr(each, "register_prehook")]
        if not nodes:
            return
        place = self._places.setdefault(key, _Place(call.model, call.is_training))
        if len(place.graphs) >= _PASSES:
            return
        self._measure(place)
        hook = _Hook(place)
        for node in nodes:
            node.register_prehook(hook)
        place.graphs.append((weakref.ref(hook), self.watch.steps))
        is_repeated = place.backward_passes == self.watch.backward_passes
        place.is_repeated |= is_repeated
        place.backward_passes = self.watch.backward_passes
        self._unscored = place if is_repeated and call.is_training and not (place.is_used or place.loss) else None
        self.watch.listen(self, bool(self._unscored))

    def _measure(self, place: _Place) -> None:
        alive = [(number, steps) for number, (hook, steps) in enumerate(place.graphs) if hook()]
        # Until their backward pass, the graphs of one step are needed, as in an episode or through time.
        pile = len({steps for _, steps in alive if steps < self.watch.steps}) if place.is_used else len(alive)
        is_unbroken = bool(alive) and alive[-1][0] - alive[0][0] == len(alive) - 1
        if pile > place.pile and is_unbroken:
            place.pile = pile
            if pile >= 2 and not place.keeper:
                self._keepers.search(lambda line: setattr(place, "keeper", line), of_graphs=True)
        elif pile == place.pile >= _PILE and 0 < alive[0][0] < pile:
            place.is_bounded = True  # a window drops its oldest graph for each new one, and an epoch's list all at once

    def operation(self, operation: Operation) -> None:
        if self._unscored and is_loss(operation.name) and not self.watch.in_backward:
            self._unscored.loss = operation.line
            self.watch.listen(self, False)

    def after_step(self, optimizer: Optimizer) -> None:
        self.watch.listen(self, False)
        if optimizer.steps <= _STEPS:
            self._optimized.update(
                each for each in self.watch.models.values() if each.has_parameters and optimizer.trains(each)
            )

    def conclude(self) -> None:
        for (lines, *_), place in self._places.items():
            is_cut_short = self.watch.was_interrupted and any(hook() for hook, _ in place.graphs)
            if place.is_used:
                if place.pile >= _PILE and not place.is_bounded:
                    self._tell_of_a_pile(lines, place)
            elif place.is_repeated and not is_cut_short:
                is_evaluation = place.model in self._optimized or not self.watch.backward_passes
                if is_evaluation and (not place.is_training or (place.loss and self.watch.backward_passes)):
                    self._tell_of_unused_graphs(lines, place)

    def _tell_of_a_pile(self, lines: tuple[Line, ...], place: _Place) -> None:
        self.watch.tell(
            "graph-kept",
            place.keeper or lines[0],
            f"the graphs of {place.pile} steps are alive at once, and each step adds one",
            label="memory grows until the loop ends" if place.keeper else "something keeps a result of this pass",
            help="keep `.item()` or `.detach()` of the value",
            trace=[(lines[0], "each pass records a graph")],
        )

    def _tell_of_unused_graphs(self, lines: tuple[Line, ...], place: _Place) -> None:
        callers = [(line, "reached through this call") for line in lines[1:2]]
        if place.is_training and place.model.mode_dependence:
            line, layer = place.model.mode_dependence
            self.watch.tell(
                "eval-not-entered",
                lines[0],
                "the model is evaluated without `eval()`",
                label=f"{layer} behaves as in training",
                help="call `model.eval()` first, and evaluate under `torch.no_grad()`",
                trace=[(line, "this depends on the mode"), (place.loss, "nothing is trained on this loss"), *callers],
            )
        elif place.pile >= 2 and (place.keeper or place.pile >= _PILE):
            self.watch.tell(
                "graph-kept",
                place.keeper or lines[0],
                "this keeps the activations of every batch alive",
                label="memory grows until the loop ends",
                help="evaluate under `torch.no_grad()`, or add `.item()`",
                trace=[(lines[0], "each pass records a graph, which no backward pass uses"), *callers],
            )
        else:
            self.watch.tell(
                "inference-with-grad",
                lines[0],
                "this loop records a graph for each pass, and no backward pass uses one",
                label="keeps every activation for a backward pass that never comes",
                help="run it under `with torch.no_grad():`",
                trace=callers,
            )
