"""The results that a spec can give a function with `returns`, and no Python."""

from __future__ import annotations

from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.facts.dtypes import outside_autocast
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.shapes import ANY_SHAPE, Shape
from torchlint.library.nn.weights import PrebuiltModel
from torchlint.library.tensor.devices import as_device, placed
from torchlint.library.tensor.dtypes import DType, typed
from torchlint.library.tensor.tensors import Tensor, as_tensors, holding, tensor_view


def hand_over_arguments(m: Machine, spec: Spec, call: Call) -> None:
    if spec.arguments == "escape":
        m.unseen_calls += 1
        m.escape(*call.values())


def _first(spec: Spec, call: Call) -> Value:
    return call.argument(0, next(iter(spec.parameters), "input"), UNKNOWN)


def _module(m: Machine, spec: Spec, call: Call) -> Value:
    hand_over_arguments(m, spec, call)
    return PrebuiltModel(m, call, spec.depends_on_mode)


def _tensor(m: Machine, spec: Spec, call: Call) -> Value:
    def compute(given: Value) -> Value:
        if spec.device == "input" and not isinstance(given, Tensor) and not call.passes("device"):
            # It may be an array, and then so is the result.
            return holding(Tensor(m, tensor_view(m, given).placement)) if isinstance(given, Symbol) else UNKNOWN
        source = given if isinstance(given, Tensor) else Tensor(m, UNKNOWN)
        shape = source.shape if spec.shape else ANY_SHAPE if spec.rank is None else Shape(spec.rank, True)
        result = source.computed(m, shape, Operation(spec.short_name, call.site))
        if spec.device != "input" or call.passes("device"):
            result.cells[State.PLACEMENT] = _placement(m, spec, call)
        if spec.dtype != "input" or call.passes("dtype"):
            result.cells.update({State.DTYPE: _dtype(m, spec, call), State.GRADIENT: UNKNOWN})
        else:
            result.cells[State.DTYPE] = outside_autocast(m, m.narrow(source.dtype))
        return result

    result = m.replace(as_tensors(m, _first(spec, call)), compute)
    hand_over_arguments(m, spec, call)
    return result


def _placement(m: Machine, spec: Spec, call: Call) -> Value:
    usual: Value = UNKNOWN
    if spec.device and spec.device != "input":
        usual = Placement(Place(spec.device), (Note(call.site, f"this gives a tensor on {Place(spec.device)}"),))
    return placed(m, as_device(m, call.named("device"), spec.name, call), call.site, "made on {}", usual)


def _dtype(m: Machine, spec: Spec, call: Call) -> Value:
    usual = DType(spec.dtype) if spec.dtype and spec.dtype != "input" else UNKNOWN
    return typed(m, call.named("dtype"), call.site, typed(m, usual, call.site, UNKNOWN))


def _input(m: Machine, spec: Spec, call: Call) -> Value:
    hand_over_arguments(m, spec, call)
    return _first(spec, call)


def _constant(result: Value, m: Machine, spec: Spec, call: Call) -> Value:
    hand_over_arguments(m, spec, call)
    return result


def register(registry: Registry) -> None:
    registry.family(_module, "module")
    registry.family(_tensor, "tensor")
    registry.family(_input, "input")
    registry.family(partial(_constant, FALSE), "false")
    registry.family(partial(_constant, UNKNOWN), "unknown")
