"""Where operands must share a device, notices a CPU operand that meets one from elsewhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Scene, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value, options
from torchlint.flow.values.dicts import Dict
from torchlint.library.events import DevicesMet, EmptyModelRun, MetaTensorUsed, Operand
from torchlint.library.gpu_use import meets_hard_coded
from torchlint.library.places import CPU, META, Placement, cases, off_the_cpu, placement_of
from torchlint.library.traits import state_of
from torchlint.library.world import State, world
from torchlint.source import tree


class Input(NamedTuple):
    placement: Value
    site: Site | None
    may_stay_on_cpu: bool = False  # it may be 0-dim, or it is an index
    is_model: bool = False


@dataclass(frozen=True)
class _ModelCall:
    scene: Scene
    arguments: Sequence[Input]
    dtypes: Sequence[Value]


def argument(m: Machine, call: Call, position: int | None, name: str | None = None) -> Input:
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
    inputs = [argument(m, call, i) for i in range(len(call.positional))]
    inputs += [argument(m, call, None, name) for name in call.keywords]
    calls = world(m).model_calls
    dtypes = [state_of(m, each, State.DTYPE) for each in (*call.positional, *call.keywords.values())]
    calls.append(_ModelCall(m.scene(call.site), inputs, dtypes))
    try:
        yield
    finally:
        calls.pop()


def meet(m: Machine, inputs: Sequence[Input], site: Site, generates: bool = False, pretrained: bool = False) -> Value:
    """Emits an event for each mismatch, and returns where the result is."""
    known = [(each, guard, placement) for each in inputs for guard, placement in cases(m, each.placement, Placement)]
    on_cpu = [entry for entry in known if entry[2].place.kind == "cpu" and not entry[0].may_stay_on_cpu]
    for cpu, cpu_guard, cpu_placement in on_cpu:
        for other, guard, placement in known:
            if other is cpu:
                continue
            elsewhere = m.logic.both(guard, _away(m, placement))
            if m.logic.all_of(m.path, cpu_guard, elsewhere) != NEVER:
                first = Operand(cpu.site, cpu_guard, cpu_placement, cpu.is_model)
                second = Operand(other.site, elsewhere, placement, other.is_model)
                m.emit(_blame(m, DevicesMet(m.scene(site), first, second, None, generates, pretrained)))
    for model, guard, placement in known:
        for data, data_guard, real in known if model.is_model and placement.place == META else ():
            if data is not model and not real.place.is_assumed and real.place != META:
                m.emit(EmptyModelRun(_scene_of(m, real, site)[0], guard, placement, data_guard))
    for empty, guard, placement in known:
        for data_guard, real in _real_inputs(m, inputs) if not empty.is_model and placement.place == META else ():
            if not empty.may_stay_on_cpu and not real.place.is_assumed and real.place != META:
                m.emit(MetaTensorUsed(m.scene(site), Operand(empty.site, guard, placement, False), data_guard))
    for fixed, guard, placement in known:
        for other in inputs if placement.hard_coded else ():
            if other is not fixed and placement.hard_coded:
                meets_hard_coded(m, placement.hard_coded, guard, other.placement, other.site or site)
    return _result(m, inputs)


def _real_inputs(m: Machine, inputs: Sequence[Input]) -> list[tuple[Guard, Placement]]:
    """Those of an operation, and those of the model that it is a part of."""
    given = [each for call in world(m).model_calls[:1] if isinstance(call, _ModelCall) for each in call.arguments]
    return [fact for each in (*inputs, *given) for fact in cases(m, each.placement, Placement)]


def _away(m: Machine, placement: Placement) -> Guard:
    return world(m).has(m, "cuda") if placement.place.kind == "dispatched" else off_the_cpu(m, placement.place)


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


_NOT_AN_ACCELERATOR = ("cpu", "meta", "unseen", "dispatched")


def _scene_of(m: Machine, placement: Placement, site: Site) -> tuple[Scene, Input | None]:
    """The outermost model call that was given data with this placement, else the operation itself."""
    scene = m.scene(site)
    for call in world(m).model_calls:
        assert isinstance(call, _ModelCall)
        for given in call.arguments:
            if placement in options(given.placement):
                return replace(scene, site=call.scene.site, callers=call.scene.callers), given
    return scene, None


def blamed_call(m: Machine, site: Site, dtype: Value, written: Site | None) -> tuple[Scene, Site | None]:
    """The outermost model call that was given data of this dtype and that argument, else the operation and its own."""
    scene = m.scene(site)
    for call in world(m).model_calls:
        assert isinstance(call, _ModelCall)
        for given, dtypes in zip(call.arguments, call.dtypes, strict=True):
            if dtype in options(dtypes):
                return replace(scene, site=call.scene.site, callers=call.scene.callers), given.site
    return scene, written


def _blame(m: Machine, event: DevicesMet) -> DevicesMet:
    if event.on_cpu.is_model == event.elsewhere.is_model or event.elsewhere.placement.place.kind == "caller":
        return event
    data, model = (event.elsewhere, event.on_cpu) if event.on_cpu.is_model else (event.on_cpu, event.elsewhere)
    scene, given = _scene_of(m, data.placement, event.scene.site)
    if given is None or not isinstance(scene.site.node, tree.Call):
        return event
    data, model = data._replace(site=given.site), model._replace(site=scene.site.at(scene.site.node.func))
    on_cpu, elsewhere = (model, data) if event.on_cpu.is_model else (data, model)
    inner = event.scene.site if event.scene.site != scene.site else None
    return replace(event, scene=scene, on_cpu=on_cpu, elsewhere=elsewhere, inner=inner)
