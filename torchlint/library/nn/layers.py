"""The layers and losses of `torch.nn`."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, certainty, is_none, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Seq
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.events import Written
from torchlint.library.facts.devices import placement_of
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.roles import MAY_BE_PACKED
from torchlint.library.facts.shapes import NOT_SCALAR, Shape
from torchlint.library.nn.losses import loss, reduction_of
from torchlint.library.nn.modules import Module
from torchlint.library.nn.weights import as_input, give_traits, new_weights, run_weights
from torchlint.library.tensor.tensors import (
    Tensor,
    activated,
    as_tensors,
    holding,
    require_tensor,
    shape_of,
    tensor_method,
)

_WITHOUT_WEIGHTS = ("affine", "elementwise_affine")
_CHANGE_THE_RANK = ("Flatten", "Unflatten")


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

    __slots__ = ("kind", "made_with", "spec")

    def __init__(self, m: Machine, cls: Class | None, spec: Spec, site: Site) -> None:
        super().__init__(m, cls, site)
        self.spec = spec
        self.kind = spec.short_name
        self.made_with: Call | None = None

    @property
    def is_a_plain_loss(self) -> bool:
        call = self.made_with
        is_weighted = call is None or call.positional or {"weight", "pos_weight"} & call.keywords.keys()
        return self.spec.layer == "loss" and self.cls is None and not is_weighted

    @property
    def needs_own_dtype(self) -> bool:
        return self.spec.needs_own_dtype

    @property
    def depends_on_mode(self) -> bool:
        call = self.made_with
        if call is None or not self.spec.depends_on_mode or call.passes("track_running_stats"):
            return False
        rate = call.named("p", Const(0.5)) if self.kind.startswith("Dropout") else Const(1)
        return isinstance(rate, Const) and bool(rate.value)

    def is_instance(self, m: Machine, name: str) -> Guard:
        kind = name.removeprefix("torch.nn.")
        if kind == self.kind or (spec_of(name).layer == "loss" and self.cls is None):
            return certainty(kind == self.kind)
        return super().is_instance(m, name)

    def method_spec(self, name: str) -> Spec:
        return self.spec if name == "__init__" else super().method_spec(name)

    def library_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return super().library_method(m, name, call)
        self.made_with = call
        if self.spec.layer == "loss":
            self.buffers.add("weight")
            self.set_attribute(m, "weight", call.keywords.get("pos_weight") or call.named("weight"))
        elif self.spec.layer != "plain" and not any(map(call.passes, _WITHOUT_WEIGHTS)):
            self.has_weights = True
            m.overwrite(self, State.PLACEMENT, new_weights(m, call))
            give_traits(m, self, call)
        return UNKNOWN

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        call = self.made_with
        if call is None or not self.has_weights or not self.spec.has_weight:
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
            if name == "weight" and self.is_unmodified:
                self.attribute(m, name)
            self.forget_placement(m)
            self.forget_traits(m, State.DTYPE, State.GRADIENT)
        super().set_attribute(m, name, value)

    def forward(self, m: Machine, call: Call) -> Value:
        if self.made_with is None:
            return UNKNOWN
        if self.spec.layer == "loss":
            weight = as_input(self, call)._replace(placement=placement_of(m, self.cell("weight")))
            function = spec_of(f"torch.nn.functional.{self.spec.function}")
            return loss(m, function, call, weight, self.made_with, reduction_of(self.made_with, 1))
        written = call.site_of(0, "input")
        given = call.argument(0, "input", UNKNOWN)
        if self.spec.layer == "pair":
            return self._pair(m, call, (as_tensors(m, given, is_required=self.kind == "MultiheadAttention"), written))
        if self.kind != "Identity":
            given = require_tensor(m, given, written, f"nn.{self.kind}", call.site)
        if not self.has_weights:
            return m.each(given, lambda each: self._without_weights(m, each, call))
        state = call.argument(1, "hx") if self.kind.endswith("Cell") else ABSENT
        inputs = [(given, written), *([] if state is ABSENT else [(as_tensors(m, state), call.site_of(1, "hx"))])]
        output = run_weights(m, self, call, inputs, self._shape_after(m, shape_of(given)))
        if self.kind == "Embedding":
            output.cells[State.DTYPE] = state_of(m, self, State.DTYPE)
        if self.kind == "LSTMCell":
            return Seq(m, "tuple", [output, output.view(m, output.shape, call.site, shares_memory=False)])
        return output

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
        if not isinstance(given, Tensor) or self.spec.layer != "plain" or "return_indices" in made_with.keywords:
            return UNKNOWN
        name = self.spec.function or self.kind
        operation = Operation(name, self.site)
        if tensor_method(name).is_activation:
            return activated(m, given, operation, made_with)
        if self.kind in _CHANGE_THE_RANK:
            return given.view(
                m, Shape(2, True) if self.kind == "Flatten" and not made_with.values() else NOT_SCALAR, call.site, False
            )
        keeps_shape = self.spec.function is not None or "Dropout" in name
        return given.computed(m, given.shape if keeps_shape else given.shape._replace(last=None), operation)

    def _pair(self, m: Machine, call: Call, given: Written) -> Value:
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
        states = [output.view(m, Shape(2), call.site, shares_memory=False) for _ in range(2)]
        sequence = output if all(isinstance(each, Tensor) for each in options(given[0])) else _perhaps_packed(output)
        return Seq(m, "tuple", [sequence, Seq(m, "tuple", states) if self.kind == "LSTM" else states[0]])


def _perhaps_packed(output: Tensor) -> Value:
    sequence = holding(output, is_tensor=True)
    MAY_BE_PACKED.learn(sequence)
    return sequence


def _construct(m: Machine, spec: Spec, call: Call) -> Value:
    make = world(m).registry.instance_of(spec)
    assert make is not None
    module = make(m, None, spec, call.site)
    module.inherited_method(m, "__init__", call)
    return module


def register(registry: Registry) -> None:
    registry.family(_construct, "layer")
    registry.instance(lambda m, cls, spec, site: Module(m, cls, site), "module")
    registry.instance(Layer, "layer")
