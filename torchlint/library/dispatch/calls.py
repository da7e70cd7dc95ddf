"""From a call of a library's function or class to its model, and what stands for the project's subclasses."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import result_of
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, publish, world
from torchlint.library.dispatch.results import hand_over_arguments
from torchlint.library.events import Called, Initialized
from torchlint.library.facts.devices import empty_placement
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module, as_module
from torchlint.library.nn.registration import unregistered_members
from torchlint.library.packages.pretrained import from_config, from_pretrained, is_model_class, mapped_by_strategy
from torchlint.library.tensor.tensors import as_tensors, result_of_other_operation


def call_external(m: Machine, name: str, call: Call) -> Value:
    spec = spec_of(name)
    call = call.bound_to(spec.parameters)
    publish(m, Called(name, call))
    if model := world(m).registry.model_of(spec):
        return model(m, call)
    return _without_a_model(m, spec, call)


def _without_a_model(m: Machine, spec: Spec, call: Call) -> Value:
    (owner, _, method), first = spec.name.rpartition("."), m.narrow(call.argument(0))
    if method == "__init__" and isinstance(first, Layer) and first.spec.name == owner:
        return first.inherited_method(m, method, call.without_first())
    if method == "from_pretrained" and (model := mapped_by_strategy(m, call)):
        return model
    if spec.keeps_accelerator and call.positional:
        computed = result_of_other_operation(m, spec, as_tensors(m, first), call)
        if computed is not UNKNOWN:
            return computed
    hand_over_arguments(m, spec, call)
    result = result_of(spec.name)
    if (method[:1].isupper() or method == "from_config") and (empty := empty_placement(m)):
        as_module(m, result, call.site).cells[State.PLACEMENT] = empty
    return result


def instantiate(m: Machine, cls: Class, call: Call) -> Instance:
    cls.ancestry(m)
    for spec in map(spec_of, cls.external_bases):
        if make := world(m).registry.instance_of(spec):
            return make(m, cls, spec, call.site)
    return Instance(m, cls)


def initialized(m: Machine, instance: Instance, initializer: Function) -> None:
    if isinstance(instance, Module):
        instance.unregistered = list(unregistered_members(m, instance, initializer))
        publish(m, Initialized(instance, initializer))
        for each in instance.unregistered:  # this is the fault; what follows from it isn't reported again
            m.escape(*each.members)


def inherited_class_method(m: Machine, cls: Class, name: str, call: Call) -> Value | None:
    base = next(filter(is_model_class, cls.external_bases), None)
    if base is None:
        return mapped_by_strategy(m, call) if name == "from_pretrained" else None
    make = {"model from config": from_config, "pretrained model": from_pretrained}.get(
        spec_of(f"{base}.{name}").model or ""
    )
    return make(m, cls, call) if make else None
