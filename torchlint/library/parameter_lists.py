"""What an optimizer, or a clipping function, is given as parameters."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.containers import Exhausted, Seq, exhaust, exhaustion
from torchlint.flow.values.dicts import Dict
from torchlint.library.places import cases
from torchlint.library.roles import IS_PARAMETER
from torchlint.library.tensors import Tensor
from torchlint.library.traits import Gradient


@dataclass(frozen=True)
class SpentIteratorGiven(Event):
    guard: Guard
    spent: Site
    written: Site | None
    raises: bool


@dataclass(frozen=True)
class NonLeafOptimized(Event):
    guard: Guard
    gradient: Gradient


def take_parameters(
    m: Machine, given: Value, written: Site | None, site: Site, is_optimizer: bool, depth: int = 2
) -> None:
    for guard, option in m.alternatives(given):
        if isinstance(option, Tensor) and is_optimizer:
            for when, gradient in cases(m, option.gradient, Gradient):
                if gradient.is_tracked and not gradient.is_leaf and not gradient.graphs:
                    m.emit(NonLeafOptimized(m.scene(site), m.logic.both(guard, when), gradient))
        elif isinstance(option, Dict) and depth:
            with m.assuming(guard):
                parameters = m.narrow(option.cell("params"))
                is_an_iterator = isinstance(parameters, Seq) and parameters.kind != "list"
                as_a_list = Seq(m, "list", *parameters.elements(m)) if is_an_iterator else None
                take_parameters(m, parameters, None, site, is_optimizer, depth - 1)
                if as_a_list and is_optimizer:  # the optimizer puts a list into the group itself
                    m.write(option, "params", as_a_list)
        elif isinstance(option, Seq):
            items = option.elements(m).items
            if any(IS_PARAMETER.holds(each) for each in m.reachable(items[:1])[:8]):
                for when, spent in cases(m, exhaustion(option), Exhausted):
                    raises = is_optimizer and depth == 2
                    m.emit(SpentIteratorGiven(m.scene(site), m.logic.both(guard, when), spent.site, written, raises))
            with m.assuming(guard):
                for item in items[:8] if depth else ():
                    take_parameters(m, item, None, site, is_optimizer, depth - 1)
                exhaust(m, option, site)
