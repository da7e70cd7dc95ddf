"""torch's functions that make tensors or compute with them."""

from __future__ import annotations

from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.containers import Seq, elements_of
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT, UNKNOWN, Value, options
from torchlint.library import tables
from torchlint.library.devices import as_device, placed
from torchlint.library.host_data import is_host_data
from torchlint.library.places import CPU, Place, Placement, default_placement, parameter_placement, placement_of
from torchlint.library.tensors import Tensor, apply, combine, least_rank
from torchlint.library.world import MODELS, models
from torchlint.source import tree

_MADE_ON_THE_CPU = "made on the CPU, since no `device=` is given"


def _made(m: Machine, call: Call, name: str, rank: int, otherwise: Value | None = None) -> Value:
    if "out" in call.keywords:
        return UNKNOWN
    device = as_device(m, call.argument(None, "device"), f"torch.{name}", call)
    otherwise = otherwise or default_placement(m, call.site, _MADE_ON_THE_CPU)
    return Tensor(m, placed(m, device, call.site, "made on {}", otherwise), rank)


def _rank_of_shape(m: Machine, shape: Value) -> int:
    """An unknown shape is taken to have a dimension: nobody asks a factory for a scalar that way."""
    return len(shape.elements(m).items) if isinstance(shape, Seq) and shape.elements(m).exact else 1


def _sized(name: str, m: Machine, call: Call) -> Value:
    rank = len(call.positional) if len(call.positional) > 1 else _rank_of_shape(m, call.argument(0, "size"))
    return _made(m, call, name, rank)


def _shaped(name: str, m: Machine, call: Call) -> Value:
    shape = call.keywords.get("size") or (call.positional[tables.SHAPE_ARGUMENT[name]] if call.positional else UNKNOWN)
    return _made(m, call, name, _rank_of_shape(m, shape))


def _ranked(name: str, m: Machine, call: Call) -> Value:
    return _made(m, call, name, tables.RANKED_FACTORIES[name])


def _like(name: str, m: Machine, call: Call) -> Value:
    model = call.argument(0, "input")
    return _made(m, call, name, least_rank(model), placement_of(m, model))


def _from_data(name: str, m: Machine, call: Call) -> Value:
    data = m.narrow(call.argument(0, "data"))
    if is_host_data(data):
        return _made(m, call, name, int(isinstance(data, Seq)))
    return _made(m, call, name, least_rank(data), placement_of(m, data))  # a tensor keeps its device


def _legacy(place: Place, m: Machine, call: Call) -> Value:
    if any(isinstance(each, Tensor) for each in options(call.argument(0))):
        return UNKNOWN
    return Tensor(m, Placement(place, (Note(call.site, f"made on {place}"),), chosen=place != CPU), 1)


@models("torch.Tensor")
def _default_type(m: Machine, call: Call) -> Value:
    data = m.narrow(call.argument(0))
    if is_host_data(data):
        return Tensor(m, default_placement(m, call.site, "made on the CPU"), 1)
    return UNKNOWN


@models("torch.from_numpy")
def _from_numpy(m: Machine, call: Call) -> Value:
    return Tensor(m, Placement(CPU, (Note(call.site, "a tensor from NumPy is on the CPU"),)), 1)


@models("torch.nn.Parameter")
def _parameter(m: Machine, call: Call) -> Value:
    data = call.argument(0, "data")
    return Tensor(m, parameter_placement(m, placement_of(m, data)), least_rank(data), is_parameter=True)


@models("torch.autograd.Variable")
def _variable(m: Machine, call: Call) -> Value:
    return call.argument(0, default=UNKNOWN)


@models("torch.is_tensor")
def _is_tensor(m: Machine, call: Call) -> Value:
    return m.boolean(m.when(call.argument(0), lambda value: value.is_instance(m, "torch.Tensor")))


def _method_form(name: str, m: Machine, call: Call) -> Value:
    return apply(m, name, (call.argument(0, "input"), call.site_of(0, "input")), call, first_operand=1)


def _activation(m: Machine, call: Call) -> Value:
    value = call.argument(0, "input")
    return Tensor(m, placement_of(m, value), least_rank(value))


def _join(m: Machine, call: Call) -> Value:
    items, exact = elements_of(m, call.argument(0, "tensors"))
    written = call.site_of(0, "tensors")
    nodes = written.node.items if written and isinstance(written.node, tree.Display) else []
    sites = [call.site.at(node) for node in nodes] if exact and len(nodes) == len(items) else [None] * len(items)
    result = combine(m, list(zip(items, sites, strict=True)), call.site, is_pointwise=False)
    return Tensor(m, placement_of(m, result), 1)


def _functional(second: str, is_pointwise: bool, is_loss: bool, m: Machine, call: Call) -> Value:
    operands = [(call.argument(i, name), call.site_of(i, name)) for i, name in enumerate(("input", second))]
    if is_loss and (weight := call.keywords.get("weight", ABSENT)) is not ABSENT:
        operands.append((weight, call.site_of(None, "weight")))
    return Tensor(m, placement_of(m, combine(m, operands, call.site, is_pointwise)), 0 if is_loss else 1)


_METHOD_FORMS = (
    tables.KEEPS_SHAPE | tables.ADDS_DIMENSION | tables.RESHAPES | tables.REDUCES | tables.SPLITS | tables.POINTWISE
) | tables.STRICT

for _names, _model in (
    (_METHOD_FORMS, _method_form),
    (tables.SIZED_FACTORIES, _sized),
    (tables.SHAPE_ARGUMENT, _shaped),
    (tables.RANKED_FACTORIES, _ranked),
    (tables.LIKE_FACTORIES, _like),
    (("tensor", "as_tensor"), _from_data),
):
    MODELS.update({f"torch.{name}": partial(_model, name) for name in _names})
MODELS.update({f"torch.{name}": _join for name in tables.JOINS})
MODELS.update({f"torch.{name}": partial(_legacy, CPU) for name in tables.LEGACY_TYPES - {"Tensor"}})
MODELS.update({f"torch.cuda.{name}": partial(_legacy, Place("cuda")) for name in tables.LEGACY_TYPES - {"Tensor"}})
for _functions, _function in (
    (tables.FUNCTIONAL_KEEPS_SHAPE, _activation),
    (tables.FUNCTIONAL_STRICT, partial(_functional, "weight", False, False)),
    (tables.FUNCTIONAL_POINTWISE_LOSSES, partial(_functional, "target", True, True)),
    (tables.FUNCTIONAL_STRICT_LOSSES, partial(_functional, "target", False, True)),
):
    MODELS.update({f"torch.nn.functional.{name}": _function for name in _functions})
