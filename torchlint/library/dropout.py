"""Dropout that is applied inside `forward`, and whether it follows the module's mode."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library.functions import compute_functional
from torchlint.library.layers import Layer
from torchlint.library.modules import ON_RUN, Module
from torchlint.library.world import MODELS, models, world
from torchlint.source import tree


@dataclass(frozen=True)
class DropoutAlwaysOn(Event):
    how: Literal["function", "layer", "attention"]
    module: str  # the name of `self`
    rate: Site | None


def _notice(
    m: Machine, how: Literal["function", "layer", "attention"], call: Call, rate: Value, written: Site | None
) -> None:
    function = m.frame.function
    if function is None or function.syntax.name != "forward" or m.frame.caller or world(m).model_entry is None:
        return
    name = function.syntax.parameters[0].name
    module = m.frame.scope.cell(name)
    if not isinstance(module, Module) or not _is_plain(call.site, written):
        return
    if function.owner and "prenet" in function.owner.syntax.name.lower():
        return  # Tacotron's pre-net keeps its dropout at inference, by design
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
    source = site.source
    tests = [each.test for each in source.ancestors(site.node) if isinstance(each, tree.If | tree.IfExp)]
    about_the_rate = source.mentions(rate.node) if rate else frozenset()
    return all(source.mentions(test) <= about_the_rate for test in tests)


def _dropout(name: str, m: Machine, call: Call) -> Value:
    if call.argument(2, "training") is ABSENT:
        _notice(m, "function", call, call.argument(1, "p", Const(0.5)), call.site_of(1, "p"))
    return compute_functional(name, m, call)


@models("torch.nn.functional.scaled_dot_product_attention")
def _attention(m: Machine, call: Call) -> Value:
    if written := call.site_of(4, "dropout_p"):
        _notice(m, "attention", call, call.argument(4, "dropout_p"), written)
    return compute_functional("attention", m, call) if call.positional else UNKNOWN


def _run(m: Machine, layer: Module, call: Call) -> None:
    made = layer.made_with if isinstance(layer, Layer) and layer.kind.startswith("Dropout") else None
    if made and isinstance(call.site.node, tree.Call) and call.site.node.func is made.site.node:
        _notice(m, "layer", call, made.argument(0, "p", Const(0.5)), made.site_of(0, "p"))


ON_RUN.append(_run)
for _name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
    MODELS[f"torch.nn.functional.{_name}"] = partial(_dropout, _name)
