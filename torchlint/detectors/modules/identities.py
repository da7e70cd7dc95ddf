"""An `nn.Identity` that is used as the layer that it stands in for."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.events import Read
from torchlint.library.nn.attributes import module_lacks
from torchlint.library.nn.layers import Layer


class IdentityLacksAttribute(Event):
    """`guard` says when the layer is the `Identity`."""

    guard: Guard
    name: str
    made: Site

    @property
    def is_evident(self) -> bool:
        """Whether what chooses it is enough to get here. An option that asks for it may rule this code out too."""
        return self.scene.is_possible(by_default=True) and self.scene.is_reached_whenever(self.guard)


def _read(m: Machine, event: Read) -> None:
    name, site, layer = event
    if not (site and isinstance(layer, Layer) and layer.kind == "Identity" and layer.cls is None):
        return
    if module_lacks(name):
        m.emit(IdentityLacksAttribute(m.scene(site), m.logic.all_of(*m.conditions[1:]), name, layer.site))


def register(registry: Registry) -> None:
    registry.on(Read, _read)
