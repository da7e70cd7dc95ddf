"""The layers, losses and containers of `torch.nn`, and ready-made vision models."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class
from torchlint.flow.containers import Seq, elements_of
from torchlint.flow.dicts import Dict
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT, UNKNOWN, Const, Elements, Value, is_none
from torchlint.library import autograd, losses, precision, tables
from torchlint.library.activations import activated
from torchlint.library.conversions import typed
from torchlint.library.devices import as_device, placed
from torchlint.library.host_apis import require_tensor
from torchlint.library.modules import Module
from torchlint.library.operands import Input, meet
from torchlint.library.places import default_placement, facts, parameter_placement, placement_of
from torchlint.library.tensors import Tensor, as_tensors, holding, shape_of
from torchlint.library.traits import NOT_SCALAR, Shape, Step, default_dtype, leaf, outside_autocast, trait
from torchlint.library.world import MODELS, State, models
from torchlint.source import tree

_WITHOUT_WEIGHTS = ("affine", "elementwise_affine")
_MINDS_THE_MODE = re.compile("resne|vgg|alexnet|densenet|mobilenet|efficientnet")
_CHANGE_THE_RANK = ("Flatten", "Unflatten")


@dataclass(frozen=True)
class LayerRepeated(Event):
    """A container is given the same layer several times, by multiplying a list."""

    layer: Site


def new_weights(m: Machine, call: Call) -> Value:
    """Where the parameters of a layer or a model that this call builds are."""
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
    gradients = [trait(m, value, State.GRADIENT) for value, _ in inputs]
    gradient = autograd.through_weights(m, module.cell(State.GRADIENT), gradients, call.site)
    return Tensor(m, placement, shape, UNKNOWN, gradient, Step("layer", call.site))


def strict_output(m: Machine, module: Module, call: Call, given: tuple[Value, Site | None], output: Tensor) -> Tensor:
    """For weights that need their input in their own dtype, and save it for the backward pass."""
    dtype = trait(m, module, State.DTYPE)
    precision.require_same_dtype(m, (trait(m, given[0], State.DTYPE), given[1]), (dtype, None), call.site, True)
    autograd.save_for_backward(m, module.cell(State.GRADIENT), trait(m, given[0], State.GRADIENT), given[1], call.site)
    output.cells[State.DTYPE] = outside_autocast(m, dtype)
    return output


def as_input(module: Module, call: Call) -> Input:
    callee = call.site.at(call.site.node.func) if isinstance(call.site.node, tree.Call) else None
    return Input(module.placement, callee, is_model=True)


class Weight(Tensor):
    """A layer's own parameter. What is unknown about it is unknown about the layer."""

    __slots__ = ("layer",)

    def __init__(self, m: Machine, layer: Layer) -> None:
        dtype, gradient = (layer.cells.get(key, UNKNOWN) for key in (State.DTYPE, State.GRADIENT))
        super().__init__(m, layer.placement, NOT_SCALAR, dtype, gradient, is_parameter=True)
        self.layer, self.born, self.age = layer, layer.born, layer.age

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        super().set_attribute(m, name, value)
        if name == "data":
            self.layer.forget_placement(m)
        self.layer.forget_traits(m, State.DTYPE if name == "data" else State.GRADIENT)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in ("requires_grad_", "detach_"):
            self.layer.forget_traits(m, State.GRADIENT)
        return super().call_method(m, name, call)

    def forget(self, m: Machine) -> None:
        super().forget(m)
        self.layer.forget_placement(m)
        self.layer.forget_traits(m, State.DTYPE, State.GRADIENT)


class Layer(Module):
    """`kind` is the name of its class in torch.nn."""

    __slots__ = ("kind", "made_with")

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls, site)
        self.kind = kind
        self.made_with: Call | None = None

    @property
    def minds_the_mode(self) -> bool:
        call = self.made_with
        if call is None or self.kind not in tables.MODE_SENSITIVE_LAYERS or "track_running_stats" in call.keywords:
            return False
        rate = call.argument(0, "p", Const(0.5)) if self.kind.startswith("Dropout") else Const(1)
        return isinstance(rate, Const) and bool(rate.value)

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return super().inherited_method(m, name, call)
        self.made_with = call
        if self.kind in tables.LOSS_LAYERS:
            position = 0 if tables.LOSS_LAYERS[self.kind] in tables.FUNCTIONAL_STRICT_LOSSES else None
            if len(call.positional) == 2 and all(isinstance(as_tensors(m, each), Tensor) for each in call.positional):
                m.emit(losses.LossBuiltFromData(m.scene(call.site), self.kind))
            self.buffers.add("weight")
            self.set_attribute(m, "weight", call.keywords.get("pos_weight") or call.argument(position, "weight"))
        elif self.kind not in tables.PLAIN_LAYERS and not any(name in call.keywords for name in _WITHOUT_WEIGHTS):
            self.has_weights = True
            m.overwrite(self, State.PLACEMENT, new_weights(m, call))
            give_traits(m, self, call)
        return UNKNOWN

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        call = self.made_with
        if call is None or not self.has_weights or self.kind not in tables.HAVE_A_WEIGHT:
            return super().inherited_attribute(m, name)
        is_plain = "bias" not in call.keywords and len(call.positional) < 4 and not call.unseen_keywords
        if name == "weight" or (
            name == "bias"
            and self.kind != "Embedding"
            and is_plain
            and len(call.positional) <= 2 + ("Conv" in self.kind)
        ):
            m.overwrite(self, name, Weight(m, self))
            return self.cells[name]
        return super().inherited_attribute(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if self.has_weights and name in ("weight", "bias"):
            if name == "weight" and self.is_as_made:
                self.attribute(m, name)
            self.forget_placement(m)
            self.forget_traits(m, State.DTYPE, State.GRADIENT)
        super().set_attribute(m, name, value)

    def forward(self, m: Machine, call: Call) -> Value:
        if self.made_with is None:
            return UNKNOWN
        if self.kind in tables.LOSS_LAYERS:
            weight = as_input(self, call)._replace(placement=placement_of(m, self.cell("weight")))
            return losses.loss(m, tables.LOSS_LAYERS[self.kind], call, weight, losses.reduction_of(self.made_with, 1))
        written = call.site_of(0, "input")
        given = call.argument(0, "input", UNKNOWN)
        if self.kind in tables.PAIR_RETURNING_LAYERS:
            return self._pair(m, call, (as_tensors(m, given, is_required=self.kind == "MultiheadAttention"), written))
        if self.kind != "Identity":
            given = require_tensor(m, given, written, f"nn.{self.kind}", call.site)
        if not self.has_weights:
            return m.each(given, lambda each: self._without_weights(m, each, call))
        output = run_weights(m, self, call, [(given, written)], self._shape_after(m, shape_of(given)))
        if self.kind == "Embedding":
            precision.require_indices(m, trait(m, given, State.DTYPE), written, call.site)
            output.cells[State.DTYPE] = trait(m, self, State.DTYPE)
        is_strict = self.kind in tables.NEED_THEIR_OWN_DTYPE
        return strict_output(m, self, call, (given, written), output) if is_strict else output

    def _shape_after(self, m: Machine, shape: Shape) -> Shape:
        assert self.made_with is not None
        if self.kind == "Linear":
            size = m.constant(self.made_with.argument(1, "out_features"))
            return Shape(max(shape.least_rank, 1), shape.is_exact, size if type(size) is int else None)
        if self.kind == "Embedding":
            return shape.changed_by(1)
        keeps_rank = "Conv" in self.kind or "Norm" in self.kind
        return Shape(max(shape.least_rank, 1), shape.is_exact) if keeps_rank else NOT_SCALAR

    def _without_weights(self, m: Machine, given: Value, call: Call) -> Value:
        made_with = self.made_with
        assert made_with is not None
        if self.kind == "Identity":
            return given
        if (
            not isinstance(given, Tensor)
            or self.kind not in tables.PLAIN_LAYERS
            or "return_indices" in made_with.keywords
        ):
            return UNKNOWN
        name = tables.LAYER_OPERATIONS.get(self.kind, self.kind)
        step = Step(name, self.site)
        if name in tables.ACTIVATIONS:
            return activated(m, given, step, made_with)
        if self.kind in _CHANGE_THE_RANK:
            return given.view(
                m, Shape(2, True) if self.kind == "Flatten" and not made_with.values() else NOT_SCALAR, call.site, False
            )
        keeps_shape = name in tables.LAYER_OPERATIONS.values() or "Dropout" in name
        return given.computed(m, given.shape if keeps_shape else given.shape._replace(last=None), step)

    def _pair(self, m: Machine, call: Call, given: tuple[Value, Site | None]) -> Value:
        state = m.narrow(call.argument(1, "hx"))
        inputs = [given]
        for guard, option in m.alternatives(state):
            parts = option.elements(m).items if isinstance(option, Seq) else [option]
            written = None if isinstance(option, Seq) else call.site_of(1, "hx")
            inputs += [
                (m.either(guard, each, UNKNOWN), written) for each in parts if each is not ABSENT and not is_none(each)
            ]
        output = run_weights(m, self, call, inputs, NOT_SCALAR)
        if self.kind == "MultiheadAttention":
            return Seq(m, "tuple", [output, UNKNOWN])
        strict_output(m, self, call, given, output)
        states = [output.view(m, Shape(2), call.site, shares_memory=False) for _ in range(2)]
        may_be_packed = not facts(m, given[0], Tensor)
        return Seq(
            m,
            "tuple",
            [
                holding(output, is_tensor=True) if may_be_packed else output,
                Seq(m, "tuple", states) if self.kind == "LSTM" else states[0],
            ],
        )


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
        if name == "__init__":
            _notice_repetition(m, call)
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
        self.forget_traits(m, State.UNFILLED)
        return Elements((), False) if self.kind.endswith("Dict") else self._items.elements(m)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if operator == "+" and isinstance(site.node, tree.AugAssign) and not reflected:
            self._add_all(m, other)
            return self
        m.escape(self, other)
        return UNKNOWN

    def truth(self, m: Machine) -> Guard:
        return self._items.truth(m)

    def forward(self, m: Machine, call: Call) -> Value:
        layers, exact = self._items.elements(m)
        value = call.argument(0, "input", default=UNKNOWN)
        for layer in layers if exact else layers[:1]:
            value = m.call(layer, Call(call.site, [value], is_written=False))
        return value if exact else UNKNOWN


def _notice_repetition(m: Machine, call: Call) -> None:
    given = [*call.positional, *call.unseen_positional]
    match call.written, given:
        case [tree.Argument(tree.Binary(tree.Display("list", [tree.Call()]), "*") as product)], [Seq() as layers]:
            for _, layer in facts(m, layers.elements(m).items[0], Module):
                if any(isinstance(each.value, Module) and each.value.has_weights for each in layer.members(m)):
                    m.emit(LayerRepeated(m.scene(call.site.at(product)), layer.site))


def _as_parameter(m: Machine, value: Value) -> Value:
    """A `ParameterList` wraps a plain tensor."""
    is_plain = isinstance(value, Tensor) and not value.is_parameter
    return Tensor(m, placement_of(m, value), shape_of(value), is_parameter=True) if is_plain else value


class ReadyMade(Module):
    """A model from torchvision or timm: its layers can't be seen, and it doesn't move its input."""

    __slots__ = ("minds_the_mode",)

    def __init__(self, m: Machine, call: Call, name: str) -> None:
        super().__init__(m, None, call.site, new_weights(m, call))
        self.minds_the_mode = bool(_MINDS_THE_MODE.search(name)) and "norm_layer" not in call.keywords
        give_traits(m, self, call)

    def forward(self, m: Machine, call: Call) -> Value:
        given = as_tensors(m, call.argument(0, "x")), call.site_of(0, "x")
        return strict_output(m, self, call, given, run_weights(m, self, call, [given], NOT_SCALAR))


@models("timm.create_model", "timm.models.create_model")
def _from_timm(m: Machine, call: Call) -> Value:
    return ReadyMade(m, call, str(m.constant(call.argument(0, "model_name"))))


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


_LAYERS = tables.WEIGHTED_LAYERS | tables.PAIR_RETURNING_LAYERS | tables.PLAIN_LAYERS | tables.LOSS_LAYERS.keys()
MODELS.update(
    {f"torch.nn.{kind}": partial(_construct, f"torch.nn.{kind}") for kind in _LAYERS | tables.CONTAINERS | {"Module"}}
)
