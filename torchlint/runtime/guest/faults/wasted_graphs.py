"""Graphs that no backward pass uses, and graphs that pile up."""

from __future__ import annotations

from ..protocol import Line
from .events import Check
from .graph_lifetimes import PILE, GraphLifetimes, Place
from .watch import Watch


class WastedGraphs(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._lifetimes = GraphLifetimes(watch)
        watch.add(self._lifetimes)

    def conclude(self) -> None:
        for (lines, *_), place in self._lifetimes.places.items():
            is_cut_short = self.watch.was_interrupted and any(hook() for hook, _ in place.graphs)
            if place.is_used:
                if place.pile >= PILE and not place.is_bounded:
                    self._tell_of_a_pile(lines, place)
            elif place.is_repeated and not is_cut_short:
                is_validated = place.loss and self.watch.backward_passes and not place.is_sampled
                is_evaluation = place.model in self._lifetimes.optimized or not self.watch.backward_passes
                if is_evaluation and (not place.is_training or is_validated):
                    self._tell_of_unused_graphs(lines, place)

    def _tell_of_a_pile(self, lines: tuple[Line, ...], place: Place) -> None:
        self.watch.tell(
            "graph-kept",
            place.keeper or lines[0],
            f"the graphs of {place.pile} steps are alive at once, and each step adds one",
            label="memory grows until the loop ends" if place.keeper else "something keeps a result of this pass",
            help="keep `.item()` or `.detach()` of the value",
            trace=[(lines[0], "each pass records a graph")],
        )

    def _tell_of_unused_graphs(self, lines: tuple[Line, ...], place: Place) -> None:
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
        elif place.pile >= 2 and (place.keeper or place.pile >= PILE):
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
