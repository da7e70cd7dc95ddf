"""Modules that have weights of their own: where those are made, and what happens when they meet an input."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.library import autograd, precision
from torchlint.library.contexts import Autocast
from torchlint.library.conversions import typed
from torchlint.library.devices import as_device, placed
from torchlint.library.modules import Module
from torchlint.library.operands import Input, meet
from torchlint.library.places import default_placement, parameter_placement, placement_of
from torchlint.library.tensors import Tensor
from torchlint.library.traits import Operation, Shape, default_dtype, leaf, state_of
from torchlint.library.world import State, world
from torchlint.source import tree


def new_weights(m: Machine, call: Call) -> Value:
    """Where the parameters of a layer or a model that this call builds are."""
    if call.unseen_keywords and "device" not in call.keywords:
        return parameter_placement(m, UNKNOWN)
    device = as_device(m, call.argument(None, "device"), "the layer", call)
    default = default_placement(m, call.site, "these weights are made on the CPU")
    return parameter_placement(m, placed(m, device, call.site, "these weights are made on {}", default))


def give_traits(m: Machine, module: Module, call: Call) -> None:
    dtype = default_dtype(m, call.site, "these weights are float32")
    m.overwrite(module, State.DTYPE, typed(m, call.argument(None, "dtype"), call.site, dtype))
    m.overwrite(module, State.GRADIENT, leaf(Note(call.site, "these weights require a gradient")))


def run_weights(
    m: Machine, module: Module, call: Call, inputs: list[tuple[Value, Site | None]], shape: Shape
) -> Tensor:
    """The output of a module whose own weights meet these tensors."""
    placement = meet(m, [as_input(module, call), *(Input(placement_of(m, v), site) for v, site in inputs)], call.site)
    gradients = [state_of(m, value, State.GRADIENT) for value, _ in inputs]
    gradient = autograd.through_weights(m, module.cell(State.GRADIENT), gradients, call.site)
    return Tensor(m, placement, shape, UNKNOWN, gradient, Operation("layer", call.site))


def strict_output(m: Machine, module: Module, call: Call, given: tuple[Value, Site | None], output: Tensor) -> Tensor:
    """For weights that need their input in their own dtype, and save it for the backward pass."""
    dtype = state_of(m, module, State.DTYPE)
    precision.require_same_dtype(m, (state_of(m, given[0], State.DTYPE), given[1]), (dtype, None), call.site, True)
    autograd.save_for_backward(
        m, module.cell(State.GRADIENT), state_of(m, given[0], State.GRADIENT), given[1], call.site
    )

    def computed_in(own: Value, mode: Value) -> Value:
        if isinstance(mode, Autocast):
            return m.either(mode.on_cuda, mode.dtype, UNKNOWN)
        return own if mode is ABSENT else UNKNOWN

    output.cells[State.DTYPE] = m.pair(dtype, world(m).cell(State.AUTOCAST), computed_in)
    return output


def as_input(module: Module, call: Call) -> Input:
    callee = call.site.at(call.site.node.func) if isinstance(call.site.node, tree.Call) else None
    return Input(module.placement, callee, is_model=True)
