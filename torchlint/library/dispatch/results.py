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
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.shapes import ANY_SHAPE, Shape
from torchlint.library.nn.weights import PrebuiltModel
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
        if isinstance(given, Tensor):
            result = given.computed(m, given.shape if spec.shape else shape, Operation(spec.short_name, call.site))
        elif spec.device != "input":
            result = Tensor(m, UNKNOWN, shape)
        else:  # an array in, an array out
            return holding(Tensor(m, tensor_view(m, given).placement)) if isinstance(given, Symbol) else UNKNOWN
        if spec.device != "input":
            place = Place(spec.device) if spec.device else None
            result.cells[State.PLACEMENT] = (
                Placement(place, (Note(call.site, f"this gives a tensor on {place}"),)) if place else UNKNOWN
            )
        if spec.dtype != "input":
            known = KnownDType(spec.dtype, (Note(call.site, f"this gives {spec.dtype}"),)) if spec.dtype else UNKNOWN
            result.cells.update({State.DTYPE: known, State.GRADIENT: UNKNOWN})
        return result

    shape = ANY_SHAPE if spec.rank is None else Shape(spec.rank, True)
    result = m.replace(as_tensors(m, _first(spec, call)), compute)
    hand_over_arguments(m, spec, call)
    return result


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
