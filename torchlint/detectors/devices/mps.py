"""What Apple's MPS lacks."""

from __future__ import annotations

from torchlint.flow.events import Analysis, Event
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.events import Placed
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.lookup import cases
from torchlint.source.references import Code


class DoubleSentToMps(Event):
    guard: Guard
    dtype: KnownDType
    mps_guard: Guard
    placement: Placement

    def is_distributed(self, analysis: Analysis) -> bool:
        """A function that talks to other processes isn't run on a Mac's GPU."""
        source, node = self.scene.site
        return Code(source, source.scope(node), analysis.resolver).refers_to("torch.distributed")


def _placed(m: Machine, event: Placed) -> None:
    for guard, dtype in cases(m, event.dtype, KnownDType):
        for mps_guard, target in cases(m, event.placement, Placement) if dtype.name == "float64" else ():
            if target.place.kind == "mps":
                m.emit(DoubleSentToMps(m.scene(event.site), guard, dtype, mps_guard, target))


def register(registry: Registry) -> None:
    registry.on(Placed, _placed)
