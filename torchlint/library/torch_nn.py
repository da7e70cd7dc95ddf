"""Which model stands for each class of `torch.nn`."""

from __future__ import annotations

from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.classes import Class
from torchlint.library import tables
from torchlint.library.layers import Layer
from torchlint.library.module_containers import ModuleContainer
from torchlint.library.modules import Module
from torchlint.library.world import MODELS


def module_for(m: Machine, cls: Class | None, base: str, site: Site) -> Module | None:
    """An uninitialized instance of a class of torch.nn, or of a subclass of it."""
    kind = base.removeprefix("torch.nn.")
    if kind in tables.CONTAINERS:
        return ModuleContainer(m, cls, site, kind)
    if kind in _LAYERS:
        return Layer(m, cls, site, kind)
    return Module(m, cls, site) if base.startswith("torch.nn.") else None


def _construct(name: str, m: Machine, call: Call) -> Value:
    module = module_for(m, None, name, call.site)
    assert module is not None
    module.inherited_method(m, "__init__", call)
    return module


_LAYERS = tables.WEIGHTED_LAYERS | tables.PAIR_RETURNING_LAYERS | tables.PLAIN_LAYERS | tables.LOSS_LAYERS.keys()


MODELS.update(
    {f"torch.nn.{kind}": partial(_construct, f"torch.nn.{kind}") for kind in _LAYERS | tables.CONTAINERS | {"Module"}}
)
