"""A pipeline that is placed twice."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.events import Event, Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, Const
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.big_models import Dispatch
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.nn.moves import Mapped, mapped_members
from torchlint.library.packages.device_maps import STRATEGIES


class PipelinePlacedTwice(Event):
    """`pipeline` is given a device, and a model that a map has placed."""

    device_guard: Guard
    mapped: Sequence[Mapped]


def _pipeline(m: Machine, event: Called) -> None:
    call = event.call
    device = call.keywords.get("device", NONE)
    is_given = m.when(device, lambda each: NEVER if each is ABSENT else -(each.compare(m, "is", NONE) or NEVER))
    mapped = [
        each._replace(guard=m.logic.both(guard, each.guard))
        for guard, model in cases(m, call.named("model"), Module)
        for each in mapped_members(m, model.members(m))
    ]
    for guard, strategy in cases(m, call.named("device_map"), Const):
        if strategy.value in STRATEGIES:
            trace = (Note(call.site_named("device_map") or call.site, "may spread the layers over several devices"),)
            mapped.append(Mapped(guard, Dispatch(trace, f'`device_map="{strategy.value}"`', True), "itself", ()))
    m.emit(PipelinePlacedTwice(m.scene(call.site), is_given, mapped))


def register(registry: Registry) -> None:
    registry.on(Called, _pipeline, "transformers.pipeline")
