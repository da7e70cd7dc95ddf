"""Where the result of code that can't be seen is: with the data that it was given, unless that is on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.roles import ARGUMENT_OF, IS_MODULE, IS_TENSOR
from torchlint.library.tensor.tensors import Tensor, holding, tensor_view

_MAX_CONTENTS = 3


def placement_of_data(m: Machine, value: Value) -> Value:
    """Of a tensor, or of the tensors in something unknown."""

    def of(option: Value) -> Value:
        if isinstance(option, Symbol) and not IS_MODULE.holds(option):
            option = tensor_view(m, option)
        return option.placement if isinstance(option, Tensor) else UNKNOWN

    return m.narrow(m.replace(m.narrow(value), of))


def accelerated(m: Machine, placement: Value) -> Value:
    def away(each: Value) -> Value:
        return each if isinstance(each, Placement) and each.place.kind not in ("cpu", "meta", "unseen") else UNKNOWN

    return m.replace(placement, away)


def accelerated_argument(m: Machine, call: Call) -> Value:
    """The placement of the first argument that is known to be off the CPU. A caller's must be known to be a tensor."""
    for value in (each for given in call.values() for each in _contents(m, given)):
        is_open = ARGUMENT_OF.of(value) is not None and not IS_TENSOR.holds(value)
        if not is_open and (placement := accelerated(m, placement_of_data(m, value))) is not UNKNOWN:
            return placement
    return UNKNOWN


def _contents(m: Machine, value: Value) -> Sequence[Value]:
    if isinstance(value, Dict):
        return [*value.entries.values()][:_MAX_CONTENTS]
    return value.elements(m).items[:_MAX_CONTENTS] if isinstance(value, Seq) else [value]


def method_result(m: Machine, name: str, call: Call, weights: Value) -> Value:
    """What an unseen method gives. `weights` is the placement of the model that it belongs to."""

    def through_it(each: Value) -> Value:
        return replace(each, unseen_calls=each.unseen_calls | {name}) if isinstance(each, Placement) else each

    placement = accelerated_argument(m, call)
    placement = accelerated(m, weights) if placement is UNKNOWN and call.values() else placement
    return UNKNOWN if placement is UNKNOWN else holding(Tensor(m, m.replace(placement, through_it)))


def model_output(m: Machine, call: Call, weights: Value = UNKNOWN) -> Value:
    """What a model gives that is run with these arguments. `weights` is its own placement."""
    first = accelerated(m, placement_of_data(m, call.argument(0, default=UNKNOWN)))
    candidates = (first, accelerated_argument(m, call), accelerated(m, weights))
    placement = next((each for each in candidates if each is not UNKNOWN), None)
    if placement is None:
        return UNKNOWN
    return holding(Tensor(m, placement, operation=Operation("model", call.site)), is_tensor=True)
