"""`no_grad` and `autocast` that are written so that they never take effect."""

from __future__ import annotations

from typing import Literal

from torchlint.flow.events import Event
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import TRUE, Const
from torchlint.flow.values.external import External
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.tensor.contexts import SWITCH_GRAD_OFF
from torchlint.source import tree
from torchlint.source.uses import is_discarded


class ContextNotEntered(Event):
    name: str
    how: Literal["discarded", "joined", "not called"]


_AUTOCASTS = ("torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast")


def _made(m: Machine, event: Called) -> None:
    call, name = event.call, "autocast" if event.name in _AUTOCASTS else event.name
    if name == "torch.no_grad" and not isinstance(m.narrow(call.argument(0, "mode", TRUE)), Const):
        return  # it wraps a function
    source, node = call.site
    parent = source.parents[node]
    if is_discarded(source, node):
        m.emit(ContextNotEntered(m.scene(call.site), name, "discarded"))
    match parent:
        case tree.BoolOp(left, "and") if left is node and isinstance(source.parents[parent], tree.WithItem):
            m.emit(ContextNotEntered(m.scene(call.site), name, "joined"))


def _entered(m: Machine, event: Called) -> None:
    manager, site = event.receiver, event.call.site
    if isinstance(manager, External) and manager.name in SWITCH_GRAD_OFF and isinstance(site.node, tree.WithItem):
        m.emit(ContextNotEntered(m.scene(site.at(site.node.manager)), manager.name, "not called"))


def register(registry: Registry) -> None:
    registry.on(Called, _made, *SWITCH_GRAD_OFF, "torch.enable_grad", *_AUTOCASTS)
    registry.on(Called, _entered, "__enter__")
