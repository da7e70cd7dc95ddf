"""The layers, losses and containers of `torch.nn`, and ready-made vision models."""

from __future__ import annotations

from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class
from torchlint.flow.containers import Seq, elements_of
from torchlint.flow.dicts import Dict
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT, UNKNOWN, Const, Elements, Value
from torchlint.library import tables
from torchlint.library.devices import as_device, placed
from torchlint.library.modules import Module
from torchlint.library.operands import Input, argument, meet
from torchlint.library.places import default_placement, parameter_placement, placement_of
from torchlint.library.tensors import Tensor, least_rank
from torchlint.library.world import MODELS, State, models
from torchlint.source import tree

_WITHOUT_WEIGHTS = ("affine", "elementwise_affine")


def new_weights(m: Machine, call: Call) -> Value:
    """Where the parameters of a layer or a model that this call builds are."""
    device = as_device(m, call.argument(None, "device"), "the layer", call)
    default = default_placement(m, call.site, "these weights are made on the CPU")
    return parameter_placement(m, placed(m, device, call.site, "these weights are made on {}", default))


def as_input(module: Module, call: Call) -> Input:
    callee = call.site.at(call.site.node.func) if isinstance(call.site.node, tree.Call) else None
    return Input(module.placement, callee, is_model=True)


class Layer(Module):
    """`kind` is the name of its class in torch.nn."""

    __slots__ = ("is_plain", "kind")

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls, site)
        self.kind = kind
        self.is_plain = False  # it has no weights, and gives one tensor

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return super().inherited_method(m, name, call)
        self.is_plain = self.kind in tables.PLAIN_LAYERS and "return_indices" not in call.keywords
        if self.kind in tables.LOSS_LAYERS:
            position = 0 if self.kind in tables.STRICT_LOSS_LAYERS else None
            self.buffers.add("weight")
            self.set_attribute(m, "weight", call.argument(position, "weight"))
        elif self.kind not in tables.PLAIN_LAYERS and not any(name in call.keywords for name in _WITHOUT_WEIGHTS):
            self.has_weights = True
            m.overwrite(self, State.PLACEMENT, new_weights(m, call))
        return UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if self.has_weights and name in ("weight", "bias"):
            self.forget_placement(m)
        super().set_attribute(m, name, value)

    def forward(self, m: Machine, call: Call) -> Value:
        first, rank = argument(m, call, 0, "input"), least_rank(call.argument(0, "input"))
        if self.kind in tables.LOSS_LAYERS:
            return self._loss(m, call)
        if not self.has_weights:
            return Tensor(m, first.placement, min(rank, 1)) if self.is_plain else UNKNOWN
        inputs = [as_input(self, call), first]
        if self.kind not in tables.PAIR_RETURNING_LAYERS:
            return Tensor(m, meet(m, inputs, call.site), 1)
        state = call.argument(1, "hx")
        hidden = state.elements(m).items if isinstance(state, Seq) else [state]
        inputs += [
            Input(placement_of(m, each), None if each is not state else call.site_of(1, "hx")) for each in hidden
        ]
        return Seq(m, "tuple", [Tensor(m, meet(m, inputs, call.site), 1), UNKNOWN])

    def _loss(self, m: Machine, call: Call) -> Value:
        is_strict = self.kind in tables.STRICT_LOSS_LAYERS
        inputs = [
            argument(m, call, i, name)._replace(may_stay_on_cpu=not (is_strict or least_rank(call.argument(i, name))))
            for i, name in enumerate(("input", "target"))
        ]
        result = meet(m, inputs, call.site)
        weight = as_input(self, call)._replace(placement=placement_of(m, self.cell("weight")))
        meet(m, [weight, inputs[0]], call.site)
        return Tensor(m, result)


class ModuleContainer(Module):
    __slots__ = ("kind",)

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls, site)
        self.kind = kind
        self.cells[State.CHILDREN] = Seq(m, "tuple", [])

    @property
    def _items(self) -> Seq:
        items = self.cells[State.CHILDREN]
        assert isinstance(items, Seq)
        return items

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        first = call.argument(0, "modules")
        if name == "__init__" and self.kind == "Sequential" and not isinstance(first, Dict):
            self._items.extend(m, Elements(call.positional, exact=not call.unseen_positional))
            for rest in call.unseen_positional:
                self._add_all(m, rest, exact=False)
        elif name in ("__init__", "extend", "update"):
            self._add_all(m, first)
        elif name in ("append", "add_module", "insert"):
            self._items.extend(m, Elements([_as_parameter(m, (call.positional or [UNKNOWN])[-1])], name != "insert"))
        elif name == "__getitem__" and not self.kind.endswith("Dict"):
            found = self._items.item(m, first, call.site)
            return UNKNOWN if isinstance(found, Seq) else found
        else:
            return super().inherited_method(m, name, call)
        return self

    def _add_all(self, m: Machine, modules: Value, exact: bool = True) -> None:
        if modules is not ABSENT and not isinstance(modules, Const):
            found = elements_of(
                m, modules.call_method(m, "values", Call(self.site)) if isinstance(modules, Dict) else modules
            )
            if self.kind.startswith("Parameter"):
                found = Elements([_as_parameter(m, item) for item in found.items], found.exact)
            self._items.extend(m, Elements(found.items or [UNKNOWN] * (not found.exact), found.exact and exact))

    def elements(self, m: Machine) -> Elements:
        return Elements((), False) if self.kind.endswith("Dict") else self._items.elements(m)

    def truth(self, m: Machine) -> Guard:
        return self._items.truth(m)

    def forward(self, m: Machine, call: Call) -> Value:
        layers, exact = self._items.elements(m)
        value = call.argument(0, "input", default=UNKNOWN)
        for layer in layers if exact else layers[:1]:
            value = m.call(layer, Call(call.site, [value], is_written=False))
        return value if exact else UNKNOWN


def _as_parameter(m: Machine, value: Value) -> Value:
    """A `ParameterList` wraps a plain tensor."""
    is_plain = isinstance(value, Tensor) and not value.is_parameter
    return Tensor(m, placement_of(m, value), least_rank(value), is_parameter=True) if is_plain else value


class ReadyMade(Module):
    """A model from torchvision or timm: its layers can't be seen, and it doesn't move its input."""

    __slots__ = ()

    def forward(self, m: Machine, call: Call) -> Value:
        placement = meet(m, [as_input(self, call), argument(m, call, 0, "x")], call.site)
        return Tensor(m, placement, 1)


@models("timm.create_model", "timm.models.create_model")
def ready_made(m: Machine, call: Call) -> Value:
    return ReadyMade(m, None, call.site, new_weights(m, call))


def module_for(m: Machine, cls: Class | None, base: str, site: Site) -> Module | None:
    """An uninitialized instance of a class of torch.nn, or of a subclass of it."""
    kind = base.removeprefix("torch.nn.")
    if kind in tables.CONTAINERS:
        return ModuleContainer(m, cls, site, kind)
    if kind in _LAYERS:
        return Layer(m, cls, site, kind)
    return Module(m, cls, site) if base.startswith("torch.nn.") else None


def _construct(name: str, m: Machine, call: Call) -> Value:
    module = module_for(m, None, name, call.site)
    assert module is not None
    module.inherited_method(m, "__init__", call)
    return module


_LAYERS = tables.WEIGHTED_LAYERS | tables.PAIR_RETURNING_LAYERS | tables.PLAIN_LAYERS | tables.LOSS_LAYERS
MODELS.update(
    {f"torch.nn.{kind}": partial(_construct, f"torch.nn.{kind}") for kind in _LAYERS | tables.CONTAINERS | {"Module"}}
)
