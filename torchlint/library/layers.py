"""The layers and losses of `torch.nn`."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, certainty, is_none, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Seq
from torchlint.library import losses, precision, tables
from torchlint.library.activations import activated
from torchlint.library.host_apis import require_tensor
from torchlint.library.modules import Module
from torchlint.library.places import placement_of
from torchlint.library.roles import MAY_BE_PACKED
from torchlint.library.tensors import Tensor, as_tensors, holding, shape_of
from torchlint.library.traits import NOT_SCALAR, Operation, Shape, state_of
from torchlint.library.weighted import as_input, give_traits, new_weights, run_weights, strict_output
from torchlint.library.world import State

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

    __slots__ = ("kind", "made_with")

    def __init__(self, m: Machine, cls: Class | None, site: Site, kind: str) -> None:
        super().__init__(m, cls, site)
        self.kind = kind
        self.made_with: Call | None = None

    @property
    def is_a_plain_loss(self) -> bool:
        call = self.made_with
        is_weighted = call is None or call.positional or {"weight", "pos_weight"} & call.keywords.keys()
        return self.kind in tables.LOSS_LAYERS and self.cls is None and not is_weighted

    @property
    def depends_on_mode(self) -> bool:
        call = self.made_with
        if call is None or self.kind not in tables.MODE_SENSITIVE_LAYERS or "track_running_stats" in call.keywords:
            return False
        rate = call.argument(0, "p", Const(0.5)) if self.kind.startswith("Dropout") else Const(1)
        return isinstance(rate, Const) and bool(rate.value)

    def is_instance(self, m: Machine, name: str) -> Guard:
        kind = name.removeprefix("torch.nn.")
        if kind == self.kind or (kind in tables.LOSS_LAYERS and self.cls is None):
            return certainty(kind == self.kind)
        return super().is_instance(m, name)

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
            if name == "weight" and self.is_unmodified:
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
        state = call.argument(1, "hx") if self.kind in tables.CELLS else ABSENT
        inputs = [(given, written), *([] if state is ABSENT else [(as_tensors(m, state), call.site_of(1, "hx"))])]
        output = run_weights(m, self, call, inputs, self._shape_after(m, shape_of(given)))
        if self.kind == "Embedding":
            precision.require_indices(m, state_of(m, given, State.DTYPE), written, call.site)
            output.cells[State.DTYPE] = state_of(m, self, State.DTYPE)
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
        operation = Operation(name, self.site)
        if name in tables.ACTIVATIONS:
            return activated(m, given, operation, made_with)
        if self.kind in _CHANGE_THE_RANK:
            return given.view(
                m, Shape(2, True) if self.kind == "Flatten" and not made_with.values() else NOT_SCALAR, call.site, False
            )
        keeps_shape = name in tables.LAYER_OPERATIONS.values() or "Dropout" in name
        return given.computed(m, given.shape if keeps_shape else given.shape._replace(last=None), operation)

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
        sequence = output if all(isinstance(each, Tensor) for each in options(given[0])) else _perhaps_packed(output)
        return Seq(m, "tuple", [sequence, Seq(m, "tuple", states) if self.kind == "LSTM" else states[0]])


def _perhaps_packed(output: Tensor) -> Value:
    sequence = holding(output, is_tensor=True)
    MAY_BE_PACKED.learn(sequence)
    return sequence
