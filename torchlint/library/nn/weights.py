"""Modules that have weights of their own: where those are made, and what happens when they meet an input."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, options
from torchlint.library.core.world import State, world
from torchlint.library.events import Input, Written
from torchlint.library.facts.devices import default_placement, parameter_placement, placement_of
from torchlint.library.facts.dtypes import Autocast, default_dtype
from torchlint.library.facts.gradients import Operation, leaf
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.shapes import NOT_SCALAR, Shape
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.autograd import through_weights
from torchlint.library.tensor.devices import as_device, placed
from torchlint.library.tensor.dtypes import typed
from torchlint.library.tensor.operands import meet
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.source import tree


def new_weights(m: Machine, call: Call) -> Value:
    """Where the parameters of a layer or a model that this call builds are."""
    if call.unseen_keywords and not call.passes("device"):
        return parameter_placement(m, UNKNOWN)
    device = as_device(m, call.named("device"), "the layer", call)
    default = default_placement(m, call.site, "these weights are made on the CPU")
    return parameter_placement(m, placed(m, device, call.site, "these weights are made on {}", default))


def give_traits(m: Machine, module: Module, call: Call) -> None:
    dtype = default_dtype(m, call.site, "these weights are float32")
    m.overwrite(module, State.DTYPE, typed(m, call.named("dtype"), call.site, dtype))
    m.overwrite(module, State.GRADIENT, leaf(Note(call.site, "these weights require a gradient")))


def run_weights(m: Machine, module: Module, call: Call, inputs: list[Written], shape: Shape) -> Tensor:
    """The output of a module whose own weights meet these tensors."""
    given = [Input(placement_of(m, value), site, value=value) for value, site in inputs]
    placement = meet(m, "layer", [as_input(module, call), *given], call.site)
    gradients = [state_of(m, value, State.GRADIENT) for value, _ in inputs]
    gradient = through_weights(m, module.cell(State.GRADIENT), gradients, call.site)
    return Tensor(m, placement, shape, _output_dtype(m, module), gradient, Operation("layer", call.site))


def _output_dtype(m: Machine, module: Module) -> Value:
    def computed_in(own: Value, mode: Value) -> Value:
        if isinstance(mode, Autocast):
            return m.either(mode.on_cuda, mode.dtype, UNKNOWN)
        return own if mode is ABSENT else UNKNOWN

    if not module.needs_own_dtype:
        return UNKNOWN
    return m.pair(state_of(m, module, State.DTYPE), world(m).cell(State.AUTOCAST), computed_in)


def as_input(module: Module, call: Call) -> Input:
    callee = call.site.at(call.site.node.func) if isinstance(call.site.node, tree.Call) else None
    return Input(module.placement, callee, is_model=True, value=module)


class PrebuiltModel(Module):
    """A model that a library builds, as torchvision does: its layers can't be seen, and it doesn't move its input."""

    __slots__ = ("_depends_on_mode",)

    def __init__(self, m: Machine, call: Call, depends_on_mode: bool) -> None:
        super().__init__(m, None, call.site, new_weights(m, call))
        self._depends_on_mode = depends_on_mode and "norm_layer" not in call.keywords
        give_traits(m, self, call)

    @property
    def needs_own_dtype(self) -> bool:
        return True

    @property
    def depends_on_mode(self) -> bool:
        return self._depends_on_mode

    def forward(self, m: Machine, call: Call) -> Value:
        given = as_tensors(m, call.argument(0, "x")), call.site_of(0, "x")
        output = run_weights(m, self, call, [given], NOT_SCALAR)
        if not self._ends_in_weights():
            output.operation = None
        return output

    def _ends_in_weights(self) -> bool:
        """As the library builds it. Any part that the code changes may be the head, and gain an activation."""
        given = (each for name in self.assigned_at for each in options(self.cell(name)) if each is not ABSENT)
        are_weights = all(isinstance(each, Const) or getattr(each, "needs_own_dtype", False) for each in given)
        return are_weights and self.is_unmodified and State.EXTENDED not in self.cells
