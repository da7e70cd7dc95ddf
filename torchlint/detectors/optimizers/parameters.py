"""What can't be optimized or clipped: a computed tensor, and an iterator that is used up."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.containers import Exhausted, Seq, exhaustion
from torchlint.library.core.registry import Registry
from torchlint.library.events import Applied
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_PARAMETER
from torchlint.library.tensor.tensors import Tensor


class SpentIteratorGiven(Event):
    guard: Guard
    spent: Site
    written: Site | None
    raises: bool


class NonLeafOptimized(Event):
    guard: Guard
    gradient: Gradient


def _taken(m: Machine, event: Applied) -> None:
    [(given, written)], site = event.operands, event.site
    for guard, option in m.alternatives(given):
        if isinstance(option, Tensor) and event.name != "clipping":
            for when, gradient in cases(m, option.gradient, Gradient):
                if gradient.is_tracked and not gradient.is_leaf and not gradient.graphs:
                    m.emit(NonLeafOptimized(m.scene(site), m.logic.both(guard, when), gradient))
        elif isinstance(option, Seq) and any(map(IS_PARAMETER.holds, m.reachable(option.elements(m).items[:1])[:8])):
            for when, spent in cases(m, exhaustion(option), Exhausted):
                raises = event.name == "optimizer"
                m.emit(SpentIteratorGiven(m.scene(site), m.logic.both(guard, when), spent.site, written, raises))


def register(registry: Registry) -> None:
    registry.on(Applied, _taken, "optimizer", "parameter group", "clipping")
