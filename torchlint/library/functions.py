"""torch's functions that compute with tensors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.flow.values.containers import elements_of
from torchlint.flow.values.symbols import Symbol
from torchlint.library import (
    autograd,
    tables,
    tensor_methods,  # noqa: F401 (registers the methods)
)
from torchlint.library.activations import activated, take_scores
from torchlint.library.host_apis import require_tensor
from torchlint.library.host_data import is_number
from torchlint.library.places import Placement, cases, default_placement, off_the_cpu, placement_of
from torchlint.library.tensors import METHODS, Tensor, as_tensors, combine, holding, shape_of, tensor_view
from torchlint.library.timeline import Act, record
from torchlint.library.traits import (
    NOT_SCALAR,
    UNTRACKED,
    Gradient,
    GradientFault,
    Operation,
    Shape,
    state_of,
    with_fault,
)
from torchlint.library.world import MODELS, State, models
from torchlint.source import tree

_DISTRIBUTIONS = ("Normal", "Categorical", "Bernoulli", "Uniform", "Beta", "MultivariateNormal")


@dataclass(frozen=True)
class CpuTensorNeeded(Event):
    guard: Guard
    placement: Placement
    written: Site | None


@dataclass(frozen=True)
class RngStateRestored(CpuTensorNeeded):
    pass


def _first(m: Machine, call: Call, api: str) -> Value:
    return require_tensor(m, call.argument(0, "input", UNKNOWN), call.site_of(0, "input"), api, call.site)


def _method_form(name: str, m: Machine, call: Call) -> Value:
    if "out" in call.keywords or (name in tables.POINTWISE and is_number(call.argument(0))):
        return UNKNOWN
    rest = call.without_first()
    tensors = _first(m, call, f"torch.{name}")
    return m.each(tensors, lambda each: each.apply(m, name, rest) if isinstance(each, Tensor) else UNKNOWN)


def compute_functional(name: str, m: Machine, call: Call) -> Value:
    operation = Operation(name, call.site)

    def compute(tensor: Value) -> Value:
        if not isinstance(tensor, Tensor):
            return UNKNOWN
        if name in tables.ACTIVATIONS:
            return activated(m, tensor, operation, call.without_first())
        if name == "one_hot":
            return Tensor(m, m.narrow(tensor.placement), tensor.shape.changed_by(1), gradient=UNTRACKED)
        if call.argument(1 if name == "relu" else None, "inplace") is not ABSENT:
            return tensor.computed(m, tensor.shape, Operation("in place", call.site))
        return tensor.computed(m, tensor.shape._replace(last=None), operation)

    return m.each(_first(m, call, name), compute)


def _with_weights(name: str, m: Machine, call: Call) -> Value:
    operands = [(_first(m, call, name), call.site_of(0, "input"))]
    for position, key in tables.FUNCTIONAL_STRICT[name]:
        if (given := call.argument(position, key)) is not ABSENT and not is_number(given):
            operands.append((as_tensors(m, given, is_required=True), call.site_of(position, key)))
    result = combine(m, operands, Operation(name, call.site), is_pointwise=False)
    result.shape = NOT_SCALAR
    if name == "embedding":
        result.cells[State.DTYPE] = UNKNOWN
    return result


def _join(name: str, m: Machine, call: Call) -> Value:
    items, exact = elements_of(m, call.argument(0, "tensors"))
    written = call.site_of(0, "tensors")
    nodes = written.node.items if written and isinstance(written.node, tree.Display) else []
    sites = [call.site.at(node) for node in nodes] if exact and len(nodes) == len(items) else [None] * len(items)
    tensors = [as_tensors(m, item, is_required=True) for item in items]
    result = combine(m, list(zip(tensors, sites, strict=True)), Operation(name, call.site), is_pointwise=False)
    shape = shape_of(tensors[0]) if tensors and exact else Shape()
    result.shape = shape.changed_by(1) if name == "stack" else Shape(max(shape.least_rank, 1))
    if not exact:
        result.cells[State.DTYPE] = UNKNOWN
    return result


@models("torch.where", "torch.einsum")
def _over_all_arguments(m: Machine, call: Call) -> Value:
    operands = [(value, call.site_of(i)) for i, value in enumerate(call.positional)]
    if len(operands) < 3:
        return UNKNOWN
    result = combine(m, operands, Operation("where", call.site), is_pointwise=True)
    result.shape, result.cells[State.DTYPE] = Shape(), UNKNOWN
    return result


@models("einops.rearrange", "einops.repeat", "einops.reduce")
def _rearranged(m: Machine, call: Call) -> Value:
    def rearrange(value: Value) -> Value:
        if isinstance(value, Tensor):
            return value.computed(m, Shape(), Operation("rearrange", call.site))
        return holding(Tensor(m, tensor_view(m, value).placement)) if isinstance(value, Symbol) else UNKNOWN

    return m.replace(as_tensors(m, call.argument(0, "tensor")), rearrange)


@models("torch.is_tensor")
def _is_tensor(m: Machine, call: Call) -> Value:
    return m.boolean(m.when(call.argument(0), lambda value: value.is_instance(m, "torch.Tensor")))


def require_on_the_cpu(m: Machine, call: Call, position: int, name: str, kind: type[CpuTensorNeeded]) -> None:
    def tensor(given: Value) -> Value:
        view = tensor_view(m, given) if isinstance(given, Symbol) else given
        may_be_a_list = (
            isinstance(view, Tensor) and view.is_unproven and view.operation and view.operation.name == "model"
        )
        return UNKNOWN if may_be_a_list else view

    tensors = m.replace(m.narrow(call.argument(position, name)), tensor)
    for guard, placement in cases(m, placement_of(m, tensors), Placement):
        away = m.logic.both(guard, off_the_cpu(m, placement.place))
        m.emit(kind(m.scene(call.site), away, placement, call.site_of(position, name)))


@models("torch.nn.utils.rnn.pack_padded_sequence")
def _pack(m: Machine, call: Call) -> Value:
    require_on_the_cpu(m, call, 1, "lengths", CpuTensorNeeded)
    return UNKNOWN


@models("torch.set_rng_state", "torch.cuda.set_rng_state", "torch.cuda.set_rng_state_all")
def _set_rng_state(m: Machine, call: Call) -> Value:
    require_on_the_cpu(m, call, 0, "new_state", RngStateRestored)
    return UNKNOWN


@models("torch.autograd.backward", "torch.autograd.grad")
def _differentiate(m: Machine, call: Call) -> Value:
    record(m, Act.UNSEEN, call.site)
    return UNKNOWN


@models("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, call: Call) -> Value:
    inputs = [each for each in call.positional[1:] if not is_number(each)]
    gradients = [state_of(m, each, State.GRADIENT) for each in inputs]
    has_none = all(isinstance(each, Gradient) and each.is_tracked is False for each in gradients)
    is_reentrant = m.constant(call.argument(None, "use_reentrant")) is True and not call.unseen_positional
    if not (inputs and has_none and is_reentrant and m.logic.implies(m.path, -autograd.is_grad_disabled(m))):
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


def _distribution(name: str, m: Machine, call: Call) -> Value:
    take_scores(m, call.keywords.get("logits", ABSENT), name, call.site)
    tensors = [each for each in call.values() if not is_number(each)]
    on_the_cpu = default_placement(m, call.site, "a distribution of numbers samples on the CPU")
    return _Distribution(Tensor(m, placement_of(m, as_tensors(m, tensors[0])) if tensors else on_the_cpu))


MODELS.update({f"torch.{name}": partial(_method_form, name) for name in METHODS.keys() & tables.ALSO_FUNCTIONS})
MODELS.update({f"torch.{name}": partial(_join, name) for name in tables.JOINS})
MODELS.update(
    {f"torch.nn.functional.{name}": partial(compute_functional, name) for name in tables.FUNCTIONAL_KEEPS_SHAPE}
)
MODELS.update({f"torch.nn.functional.{name}": partial(_with_weights, name) for name in tables.FUNCTIONAL_STRICT})
MODELS.update({f"torch.distributions.{name}": partial(_distribution, name) for name in _DISTRIBUTIONS})
