"""Dropout that is applied inside `forward`, and whether it follows the module's mode."""

from __future__ import annotations

from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Const, Value
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.source import tree
from torchlint.source.uses import operands_of


class DropoutAlwaysOn(Event):
    how: Literal["function", "layer", "attention"]
    module: str  # the name of `self`
    rate: Site | None


def _notice(
    m: Machine, how: Literal["function", "layer", "attention"], call: Call, rate: Value, written: Site | None
) -> None:
    function = m.frame.function
    if function is None or function.syntax.name != "forward" or m.frame.caller or not m.importer.in_entry_points:
        return
    name = function.syntax.parameters[0].name
    module = m.frame.scope.cell(name)
    if not isinstance(module, Module) or not _is_plain(call.site, written):
        return
    trains = m.truth(module.attribute(m, "training"))
    if not m.logic.overlap(m.path, trains):
        return  # it is written for evaluation, as in Monte Carlo dropout
    drops = m.when(rate, lambda each: each.truth(m) if isinstance(each, Const) else m.path)
    with m.assuming(m.logic.both(drops, -trains)):
        m.emit(DropoutAlwaysOn(m.scene(call.site), how, name, written))


def _is_plain(site: Site, rate: Site | None) -> bool:
    """The rate is a number or a setting, and no condition but one on the rate stands around the call."""
    if rate is not None and not isinstance(rate.node, tree.Constant | tree.Attribute):
        return False
    about_the_rate = operands_of(rate.node) if rate else set()
    return all(operands_of(test.node) <= about_the_rate for test in site.tests)


def _function_called(m: Machine, event: Called) -> None:
    call = event.call
    if call.named("training") is ABSENT:
        _notice(m, "function", call, call.named("p", Const(0.5)), call.site_named("p"))


def _attention(m: Machine, event: Called) -> None:
    if written := event.call.site_named("dropout_p"):
        _notice(m, "attention", event.call, event.call.named("dropout_p"), written)


def _layer_called(m: Machine, event: Called) -> None:
    layer, call = event.receiver, event.call
    made = layer.made_with if isinstance(layer, Layer) and layer.kind.startswith("Dropout") else None
    if made and isinstance(call.site.node, tree.Call) and call.site.node.func is made.site.node:
        _notice(m, "layer", call, made.named("p", Const(0.5)), made.site_named("p"))


def register(registry: Registry) -> None:
    registry.on(Called, _function_called, *(f"torch.nn.functional.dropout{each}" for each in ("", "1d", "2d", "3d")))
    registry.on(Called, _attention, "torch.nn.functional.scaled_dot_product_attention")
    registry.on(Called, _layer_called, "__call__")
