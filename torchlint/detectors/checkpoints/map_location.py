"""`torch.load` without a `map_location`."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Remark, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import Called
from torchlint.source import tree


@dataclass(frozen=True)
class CheckpointLoaded(Remark):
    unmapped: Guard
    has_gpu: Guard
    literal_none: Site | None  # `map_location=None`

    @property
    def has_mapped_fallback(self) -> bool:
        """Whether an `except` around the load tries again with a `map_location`."""
        nodes = (node for handler in self.scene.handlers for node in handler.node.walk())
        return any(isinstance(node, tree.Argument) and node.keyword == "map_location" for node in nodes)


def _loaded(m: Machine, event: Called) -> None:
    call = event.call
    written = call.site_named("map_location")
    # A None that arrives in a variable is a choice left to the caller; a literal one is the same as no argument.
    is_literal_none = written is not None and isinstance(written.node, tree.Constant) and written.node.value is None
    unmapped = m.when(call.named("map_location"), lambda value: certainty(value is ABSENT or is_literal_none))
    if unmapped != NEVER:
        literal_none = written if is_literal_none else None
        m.emit(CheckpointLoaded(m.scene(call.site), unmapped, world(m).has(m, "cuda"), literal_none))


def register(registry: Registry) -> None:
    registry.on(Called, _loaded, "torch.load")
