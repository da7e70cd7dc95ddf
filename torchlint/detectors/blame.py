"""An input that doesn't match a model's layers is the fault of the model's call, and not of the layer that fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchlint.flow.events import Scene, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value, options
from torchlint.library.core.world import ModelCall, world
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.dtypes import KnownDType


def call_given_placement(m: Machine, placement: Placement, site: Site) -> tuple[Scene, Site | None] | None:
    """The outermost model call that was given data with this placement, and that argument."""
    return _call_given(m, placement, site, lambda call: call.placements)


def call_given_dtype(m: Machine, dtype: KnownDType, site: Site) -> tuple[Scene, Site | None] | None:
    return _call_given(m, dtype, site, lambda call: call.dtypes)


def _call_given(
    m: Machine, fact: Value, site: Site, facts_of: Callable[[ModelCall], Sequence[Value]]
) -> tuple[Scene, Site | None] | None:
    for call in world(m).model_calls:
        for written, known in zip(call.arguments, facts_of(call), strict=True):
            if fact in options(known):
                return replace(m.scene(site), site=call.scene.site, callers=call.scene.callers), written
    return None
