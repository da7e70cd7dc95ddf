"""Generators and legacy constructors, which each serve one kind of device."""

from __future__ import annotations

from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.events import Applied, Called
from torchlint.library.facts.devices import CPU, Place, Placement, default_placement, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.devices import Device, as_device
from torchlint.library.tensor.generators import Generator
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.data_loaders import Loader

_NOT_TAKEN = ("dtype", "requires_grad")


class GeneratorElsewhere(Event):
    on_the_cpu: Guard  # one of the two is
    elsewhere: Guard  # and the other isn't
    generator: Placement
    numbers: Placement
    shuffles: bool = False


class LegacyConstructorRefuses(Event):
    name: str
    keyword: str
    guard: Guard = ALWAYS
    place: Place | None = None


def _require_together(m: Machine, own: Value, numbers: Value, site: Site, shuffles: bool = False) -> None:
    for own_guard, generator in cases(m, own, Placement):
        for guard, made in cases(m, numbers, Placement):
            pair = sorted([(own_guard, generator.place), (guard, made.place)], key=lambda each: each[1] != CPU)
            (on_the_cpu, first), (elsewhere, second) = pair
            if first == CPU and second != CPU and second.may_be_a_gpu and not second.is_device_of_unknown:
                elsewhere = m.logic.both(elsewhere, off_the_cpu(m, second))
                m.emit(GeneratorElsewhere(m.scene(site), on_the_cpu, elsewhere, generator, made, shuffles))


def _place_of(m: Machine, generator: Value) -> Value:
    return m.replace(m.narrow(generator), lambda each: each.placement if isinstance(each, Generator) else UNKNOWN)


def _drawn(m: Machine, event: Applied) -> None:
    (generator, _), (placement, _) = event.operands
    _require_together(m, _place_of(m, generator), placement, event.site)


def _drawn_from_a_tensor(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Tensor) and "generator" in event.call.keywords:
        _require_together(m, _place_of(m, event.call.keywords["generator"]), event.receiver.placement, event.call.site)


def _shuffled(m: Machine, event: Called) -> None:
    """The sampler calls `randperm`, which follows the default device."""
    call = event.call
    if not isinstance(event.receiver, Loader) or m.constant(call.named("shuffle")) is not True:
        return
    own = Placement(CPU, (Note(call.site, "the loader makes a generator for the CPU"),))
    given = call.named("generator")
    numbers = default_placement(m, call.site, "the order is drawn on the CPU")
    numbers = m.pair(numbers, world(m).cell(State.DEFAULT_TENSOR_TYPE), lambda new, old: old if new is UNKNOWN else new)
    _require_together(m, own if given is ABSENT else _place_of(m, given), numbers, call.site, shuffles=True)


def _legacy_called(m: Machine, event: Called) -> None:
    call = event.call
    for keyword in (each for each in _NOT_TAKEN if call.site_named(each)):
        m.emit(LegacyConstructorRefuses(m.scene(call.site), event.name, keyword))
    if not call.site_named("device") or spec_of(event.name).device == "cuda" or State.DEFAULT_DEVICE in world(m).cells:
        return
    for guard, device in cases(m, as_device(m, call.named("device"), event.name, call), Device):
        away = m.logic.both(guard, off_the_cpu(m, device.place))
        m.emit(LegacyConstructorRefuses(m.scene(call.site), event.name, "device", away, device.place))


def register(registry: Registry) -> None:
    registry.on(Applied, _drawn, "draw")
    registry.on(
        Called, _drawn_from_a_tensor, "bernoulli", "bernoulli_", "multinomial", "normal_", "random_", "uniform_"
    )
    registry.on(Called, _shuffled, "__iter__")
    registry.on(Called, _legacy_called, where=lambda spec: spec.model == "legacy type")
