"""What the run gives to the rules."""

from __future__ import annotations

from torchlint.flow.events import Event, Site, Trace
from torchlint.shapes.fitting import Misfit


class ShapeFault(Event):
    """An operation can't take its operands, on any path that gets to it."""

    misfit: Misfit
    operation: str  # as a message names it
    trace: Trace
    made_at: Site | None  # the layer
    argument: Site | None  # the expression there that `misfit.parameter` was given
    operands: tuple[Site | None, ...]

    @property
    def message(self) -> str:
        return self.misfit.message.replace("{operation}", self.operation)
