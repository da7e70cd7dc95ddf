"""torch's functions that compute with tensors, and are no methods of one."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish
from torchlint.library.events import Applied
from torchlint.library.facts.devices import default_placement, placement_of
from torchlint.library.facts.gradients import (
    UNTRACKED,
    Gradient,
    GradientFault,
    Operation,
    is_grad_disabled,
    with_fault,
)
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.shapes import NOT_SCALAR, Shape
from torchlint.library.tensor.arrays import is_number
from torchlint.library.tensor.tensors import (
    Tensor,
    activated,
    as_tensors,
    combine,
    require_tensor,
    shape_of,
    tensor_method,
)
from torchlint.source import tree


def _first(m: Machine, call: Call, api: str) -> Value:
    return require_tensor(m, call.argument(0, "input", UNKNOWN), call.site_of(0, "input"), api, call.site)


def _functional(m: Machine, spec: Spec, call: Call) -> Value:
    name = spec.short_name
    operation = Operation(name, call.site)

    def compute(tensor: Value) -> Value:
        if not isinstance(tensor, Tensor):
            return UNKNOWN
        if tensor_method(name).is_activation:
            return activated(m, tensor, operation, call.without_first())
        if name == "one_hot":
            return Tensor(m, m.narrow(tensor.placement), tensor.shape.changed_by(1), gradient=UNTRACKED)
        if call.named("inplace") is not ABSENT:
            return tensor.computed(m, tensor.shape, Operation("in place", call.site))
        return tensor.computed(m, tensor.shape._replace(last=None), operation)

    return m.each(_first(m, call, name), compute)


def _with_weights(m: Machine, spec: Spec, call: Call) -> Value:
    name = spec.short_name
    operands = [(_first(m, call, name), call.site_of(0, "input"))]
    for position, key in enumerate(spec.parameters[1:], 1):
        if (given := call.argument(position, key)) is not ABSENT and not is_number(given):
            operands.append((as_tensors(m, given, is_required=True), call.site_of(position, key)))
    result = combine(m, operands, Operation(name, call.site), is_pointwise=False)
    result.shape = NOT_SCALAR
    if name == "embedding":
        result.cells[State.DTYPE] = UNKNOWN
    return result


def _join(m: Machine, spec: Spec, call: Call) -> Value:
    name = spec.short_name
    items, exact = elements_of(m, call.argument(0, "tensors"))
    written = call.site_of(0, "tensors")
    nodes = written.node.items if written and isinstance(written.node, tree.Display) else []
    sites = [call.site.at(node) for node in nodes] if exact and len(nodes) == len(items) else [None] * len(items)
    tensors = [as_tensors(m, item, is_required=True) for item in items]
    result = combine(m, list(zip(tensors, sites, strict=True)), Operation(name, call.site), is_pointwise=False)
    shape = shape_of(tensors[0]) if tensors and exact else Shape()
    along = m.constant(call.argument(1, "dim"))
    least = max(shape.least_rank, along + 1 if type(along) is int else 1, 1)
    result.shape = shape.changed_by(1) if name == "stack" else Shape(least)
    if not exact:
        result.cells[State.DTYPE] = UNKNOWN
    return result


def _over_all_arguments(m: Machine, call: Call) -> Value:
    operands = [(value, call.site_of(i)) for i, value in enumerate(call.positional)]
    if len(operands) < 3:
        return UNKNOWN
    result = combine(m, operands, Operation("where", call.site), is_pointwise=True)
    result.shape, result.cells[State.DTYPE] = Shape(result.shape.least_rank), UNKNOWN
    return result


def _einsum(m: Machine, call: Call) -> Value:
    equation, given = m.constant(call.argument(0)), call.positional[1:]
    if not isinstance(equation, str) or not given or call.unseen_positional:
        return UNKNOWN
    is_listed = isinstance(given[0], Seq)
    operands = [
        (as_tensors(m, value, is_required=True), None if is_listed else call.site_of(i))
        for i, value in enumerate(elements_of(m, given[0]).items if is_listed else given, 1)
    ]
    inputs, _, output = equation.partition("->")
    has_a_scalar = not all(any(map(str.isalpha, each)) for each in inputs.split(","))
    result = combine(m, operands, Operation("einsum", call.site), is_pointwise=has_a_scalar)
    result.shape, result.cells[State.DTYPE] = Shape(sum(map(str.isalpha, output))), UNKNOWN
    return result


def _is_tensor(m: Machine, call: Call) -> Value:
    return m.boolean(m.when(call.argument(0), lambda value: value.is_instance(m, "torch.Tensor")))


def _checkpoint(m: Machine, call: Call) -> Value:
    inputs = [each for each in call.positional[1:] if not is_number(each)]
    gradients = [state_of(m, each, State.GRADIENT) for each in inputs]
    has_none = all(isinstance(each, Gradient) and each.is_tracked is False for each in gradients)
    is_reentrant = m.constant(call.named("use_reentrant")) is True and not call.unseen_positional
    if not (inputs and has_none and is_reentrant and m.logic.implies(m.path, -is_grad_disabled(m))):
        return UNKNOWN.call(m, call)
    fault = GradientFault(
        "checkpointed", m.scene(call.site), (Note(call.site_of(1) or call.site, "this requires no gradient"),)
    )
    return Tensor(m, placement_of(m, inputs[0]), gradient=with_fault(m, UNKNOWN, fault))


class _Distribution(Symbol):
    __slots__ = ("parameters",)

    def __init__(self, parameters: Tensor) -> None:
        super().__init__()
        self.parameters = parameters
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "log_prob":
            require_tensor(m, call.argument(0, "value"), call.site_of(0, "value"), "log_prob", call.site)
        if name not in ("sample", "rsample", "log_prob", "entropy") or self.cells:
            return UNKNOWN
        has_shape = name.endswith("sample") and bool(call.values())
        return Tensor(m, UNKNOWN if name == "log_prob" else self.parameters.placement, Shape(int(has_shape)))


def _distribution(m: Machine, spec: Spec, call: Call) -> Value:
    publish(m, Applied(spec.short_name, [(call.keywords.get("logits", ABSENT), None)], call.site, call))
    tensors = [each for each in call.values() if not is_number(each)]
    on_the_cpu = default_placement(m, call.site, "a distribution of numbers samples on the CPU")
    return _Distribution(Tensor(m, placement_of(m, as_tensors(m, tensors[0])) if tensors else on_the_cpu))


def _attention(m: Machine, call: Call) -> Value:
    given = [(call.named(name), call.site_named(name)) for name in ("query", "key", "value", "attn_mask")]
    operands = [(as_tensors(m, value, is_required=value is not given[3][0]), site) for value, site in given]
    result = combine(m, operands, Operation("scaled_dot_product_attention", call.site), is_pointwise=False)
    result.shape, result.cells[State.DTYPE] = Shape(2), UNKNOWN
    return result


def _fourier(m: Machine, call: Call) -> Value:
    window = call.argument(4, "window")
    operands = [(_first(m, call, "torch.stft"), call.site_of(0, "input")), (window, call.site_of(4, "window"))]
    result = combine(m, operands, Operation("stft", call.site), is_pointwise=False)
    result.shape, result.cells[State.DTYPE] = NOT_SCALAR, UNKNOWN
    return result


def _one_operand(m: Machine, spec: Spec, call: Call) -> Value:
    return m.each(
        _first(m, call, spec.name), lambda each: _on_its_device(m, each, spec.short_name, call.without_first())
    )


def _on_its_device(m: Machine, tensor: Value, name: str, call: Call) -> Value:
    """An operator of which nothing is known but what its schema says."""
    if not isinstance(tensor, Tensor) or "out" in call.keywords:
        return UNKNOWN
    operation = Operation(name, call.site)
    if tensor_method(name).shape != "input":
        return Tensor(m, m.narrow(tensor.placement), operation=operation)
    others = [(value, call.site_of(i)) for i, value in enumerate(call.positional)]
    subject = call.site.receiver if call.skipped == 0 else call.site_of(-1)
    result = combine(m, [(tensor, subject), *others], operation, is_pointwise=True)
    result.cells.update({State.DTYPE: UNKNOWN, State.GRADIENT: UNKNOWN})
    return result


def register(registry: Registry) -> None:
    registry.family(_functional, "functional")
    registry.family(_with_weights, "weighted functional")
    registry.family(_join, "join")
    registry.family(_distribution, "distribution")
    registry.function(_attention, "torch.nn.functional.scaled_dot_product_attention")
    registry.function(_over_all_arguments, "torch.where")
    registry.function(_fourier, "torch.stft", "torch.istft")
    registry.function(_einsum, "torch.einsum")
    registry.family(_one_operand, "operator")
    registry.method_family(_on_its_device, "operator")
    registry.function(_is_tensor, "torch.is_tensor")
    registry.function(_checkpoint, "torch.utils.checkpoint.checkpoint")
