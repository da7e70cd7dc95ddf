"""Dtypes that an operation refuses."""

from __future__ import annotations

from torchlint.detectors.blame import call_given_dtype
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value, certainty
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Called, Combined
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module, known_module, owner_of
from torchlint.library.tensor.tensors import Tensor, as_tensors

_LARGEST_HALF = 65504


class DTypesMet(Event):
    """An operation that needs one dtype got two."""

    guard: Guard
    given: KnownDType
    given_site: Site | None
    other_guard: Guard
    other: KnownDType
    other_is_model: bool
    is_model_seen: bool = True


class HalfOverflowed(Event):
    guard: Guard
    dtype: KnownDType
    value: Site | None
    number: float


def _multiplied(m: Machine, event: Combined) -> None:
    if len(event.inputs) == 2:
        _require_same(m, event.inputs[0].value, event.inputs[0].site, event.inputs[1].value, event.site)


def _layer_run(m: Machine, event: Combined) -> None:
    layer, given = event.inputs[0].value, event.inputs[1]
    if isinstance(layer, Module) and layer.needs_own_dtype:
        _require_same(m, given.value, given.site, layer, event.site)
    elif isinstance(layer, Layer) and layer.kind == "Embedding":
        for guard, dtype in cases(m, state_of(m, given.value, State.DTYPE), KnownDType):
            if dtype.name not in ("int64", "int32"):
                scene, written = call_given_dtype(m, dtype, event.site) or (m.scene(event.site), given.site)
                m.emit(DTypesMet(scene, guard, dtype, written, m.path, KnownDType("int64"), True))


def _unknown_model_run(m: Machine, event: Called) -> None:
    model, call = event.receiver, event.call
    if isinstance(model, Symbol) and IS_MODULE.holds(model) and not owner_of(model) and (module := known_module(model)):
        given = as_tensors(m, call.argument(0, default=UNKNOWN))
        _require_same(m, given, call.site_of(0), module, call.site, is_model_seen=False)


def _require_same(
    m: Machine, given: Value, written: Site | None, other: Value, site: Site, is_model_seen: bool = True
) -> None:
    is_model = isinstance(other, Module)
    for guard, first in cases(m, state_of(m, given, State.DTYPE), KnownDType):
        for other_guard, second in cases(m, state_of(m, other, State.DTYPE), KnownDType):
            if first.name == second.name or not (is_model_seen or first.name in FLOATS):
                continue
            if not {first.name, second.name} - set(FLOATS[:-1]):  # autocast reconciles these
                is_off = m.when(world(m).cell(State.AUTOCAST), lambda mode: certainty(mode is ABSENT))
                other_guard = m.logic.both(other_guard, is_off)
            scene, argument = (call_given_dtype(m, first, site) if is_model else None) or (m.scene(site), written)
            m.emit(DTypesMet(scene, guard, first, argument, other_guard, second, is_model, is_model_seen))


def _filled(m: Machine, event: Called) -> None:
    tensor, call = event.receiver, event.call
    number = m.constant(call.argument(1, "value"))
    if isinstance(tensor, Tensor) and isinstance(number, int | float) and _LARGEST_HALF < abs(number) < float("inf"):
        for guard, dtype in cases(m, tensor.dtype, KnownDType):
            if dtype.name == "float16":
                m.emit(HalfOverflowed(m.scene(call.site), guard, dtype, call.site_of(1, "value"), number))


def register(registry: Registry) -> None:
    registry.on(Combined, _multiplied, "@", "matmul", "mm", "bmm")
    registry.on(Combined, _layer_run, "layer")
    registry.on(Called, _unknown_model_run, "__call__")
    registry.on(Called, _filled, "masked_fill", "masked_fill_")
