"""Operands that must share a device, and where their result is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.dicts import Dict
from torchlint.library.core.world import ModelCall, State, publish, world
from torchlint.library.events import Combined, Input
from torchlint.library.facts.devices import CPU, Placement, placement_of
from torchlint.library.facts.lookup import cases, state_of

_NOT_AN_ACCELERATOR = ("cpu", "meta", "unseen", "dispatched")


def input_of(m: Machine, call: Call, position: int | None, name: str | None = None) -> Input:
    site = call.site_of(position, name)
    if site is None and name and (mapping := call.spread_from.get(name)) and is_movable_mapping(m, mapping[0]):
        site = mapping[1]
    return Input(placement_of(m, call.argument(position, name)), site)


def is_movable_mapping(m: Machine, mapping: Value) -> bool:
    """A plain dict has no `.to()`; a tokenizer's output has."""
    return all(isinstance(each, Dict) and type(each) is not Dict for _, each in m.alternatives(mapping))


@contextmanager
def running_model(m: Machine, call: Call) -> Iterator[None]:
    """While a model's own code runs, an input that doesn't match its layers is the fault of this call."""
    inputs = [input_of(m, call, i) for i in range(len(call.positional))]
    inputs += [input_of(m, call, None, name) for name in call.keywords]
    dtypes = [state_of(m, each, State.DTYPE) for each in (*call.positional, *call.keywords.values())]
    calls = world(m).model_calls
    calls.append(
        ModelCall(m.scene(call.site), [each.site for each in inputs], [each.placement for each in inputs], dtypes)
    )
    try:
        yield
    finally:
        calls.pop()


def meet(m: Machine, operation: str, inputs: Sequence[Input], site: Site) -> Value:
    """Returns where the result is."""
    publish(m, Combined(operation, inputs, site))
    return _result(m, inputs)


def _result(m: Machine, inputs: Sequence[Input]) -> Value:
    """An operation that doesn't fail gives its result on the accelerator, if any operand is there."""

    has_model = any(each.is_model for each in inputs)
    may_mix = has_model or any(each.may_stay_on_cpu for each in inputs)

    fixed = (each for each in inputs if not each.may_stay_on_cpu and not has_model)
    anchors = [known for each in fixed for _, known in cases(m, each.placement, Placement) if known.place == CPU]

    def merge(first: Value, second: Value) -> Value:
        kinds = [each.place.kind if isinstance(each, Placement) else "unseen" for each in (first, second)]
        if kinds[0] == kinds[1] == "cpu":
            return first
        anchor = next((each for each in (first, second) if each in anchors), None)
        if anchor and UNKNOWN in (first, second):  # whatever the other is, this fails unless it is on the CPU
            return anchor
        if "meta" in kinds or ("cpu" in kinds and (not may_mix or (has_model and kinds[0] == "cpu"))):
            return UNKNOWN  # this is the fault; what follows from it isn't reported again
        away = [
            each
            for each in (first, second)
            if isinstance(each, Placement) and each.place.kind not in _NOT_AN_ACCELERATOR
        ]
        return max(away, key=_strength, default=UNKNOWN)

    result = inputs[0].placement
    for each in inputs[1:]:
        result = m.pair(result, each.placement, merge)
    return m.narrow(result)


def _strength(placement: Placement) -> tuple[bool, bool]:
    return not placement.place.is_device_of_unknown and placement.place.may_be_a_gpu, placement.place.kind != "caller"
