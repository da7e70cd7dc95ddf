"""What the analysis knows about a value, in words."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.optimizers import Optimizer
from torchlint.shapes.values.tensors import Shaped


class Description(NamedTuple):
    """One possibility. A value may have several facts of one topic, on different paths."""

    topic: str  # "kind", "device", "dtype" or "shape"
    text: str
    decided_at: Site | None


def describe(m: Machine, value: Value) -> list[Description]:
    found: list[Description] = []
    for _, option in m.alternatives(value):
        if isinstance(option, Tensor):
            found.append(Description("kind", "parameter" if option.is_parameter else "tensor", None))
        elif isinstance(option, Module | Optimizer):
            found.append(Description("kind", "model" if isinstance(option, Module) else "optimizer", option.site))
        holders = [each.value for each in option.holders(m)] if isinstance(option, Module) else [option]
        for holder in list(option.holders) if isinstance(option, Optimizer) else holders:
            placements = cases(m, placement_of(m, holder), Placement)
            found += [
                Description("device", str(each.place), each.trace[-1].site) for _, each in placements if each.trace
            ]
    return list(dict.fromkeys(found))


def describe_shapes(m: Machine, value: Value) -> list[Description]:
    """Of a value of the second run."""
    tensors = (each for _, each in m.alternatives(value) if isinstance(each, Shaped) and each.history)
    shapes = ((each.shape(m), each.history.site if each.history else None) for each in tensors)
    return [Description("shape", str(shape), site) for shape, site in shapes if shape.says_something]
