"""What a distinctive method shows about a value that is otherwise unknown."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, TRUE, UNKNOWN, Const, Value, certainty
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.state_dicts import restore_unknown, snapshot
from torchlint.library.core.specs import is_named
from torchlint.library.core.timeline import Act, record, record_escape
from torchlint.library.core.world import State, publish, world
from torchlint.library.dispatch import unknown_tensors
from torchlint.library.dispatch.calls import call_external
from torchlint.library.events import GPU_INDEX, IN_PLACE, Assigned, Called, DeviceNamed
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.frameworks import is_for_another_framework
from torchlint.library.facts.gradients import is_grad_disabled
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import (
    FIELD_NAME,
    IS_DEVICE,
    IS_DEVICE_OF_UNKNOWN,
    IS_MODULE,
    IS_PARAMETER,
    IS_TENSOR,
)
from torchlint.library.nn.modes import switch
from torchlint.library.nn.modules import Module, as_module, gives_itself, owner_of
from torchlint.library.nn.moves import convert
from torchlint.library.packages.pretrained import mapped_by_strategy
from torchlint.library.tensor.arrays import drawn, host_data
from torchlint.library.tensor.autograd import touch_gradients
from torchlint.library.tensor.conversions import CASTS, MOVES, dtype_argument
from torchlint.library.tensor.devices import device_of, placed_by
from torchlint.library.tensor.dtypes import DType
from torchlint.library.tensor.tensors import Tensor, holding, tensor_method, tensor_view
from torchlint.library.tensor.unseen_results import accelerated_argument, method_result, model_output
from torchlint.library.training.batches import given_to_unseen_code, part_moved
from torchlint.library.training.unknown_steps import training_method

_GIVE_HOST_DATA = ("tolist", "numpy", "to_numpy", "astype")
_ADD_A_LAYER = ("append", "extend", "insert", "add_module", "register_module")
_SETTINGS_OF_A_LAYER = {"requires_grad": State.GRADIENT, "grad": State.UNINITIALIZED, "training": State.MODE}
_CHANGE_A_TRAIT = {
    **dict.fromkeys(("requires_grad_", "detach_"), (State.GRADIENT,)),
    **dict.fromkeys(("eval", "train"), (State.MODE,)),
    **dict.fromkeys((*CASTS, "to", "type"), (State.DTYPE,)),
    "apply": (State.GRADIENT, State.MODE, State.DTYPE),
}


class _ConvertedUnknown(Symbol):
    """What `.to()` gave on an unknown value: that same module, or a tensor with this placement."""

    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return tensor_view(m, self).attribute(m, name) if name == "is_cuda" else super().attribute(m, name)

    def type_of(self, m: Machine) -> Value:
        return UNKNOWN if IS_MODULE.holds(self) else tensor_view(m, self).type_of(m)

    def is_instance(self, m: Machine, name: str) -> Guard:
        is_for_data = name in ("torch.Tensor", "numpy.ndarray") and not IS_MODULE.holds(self)
        return certainty(name == "torch.Tensor") if is_for_data else super().is_instance(m, name)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        is_named = isinstance(key, Const) and isinstance(key.value, str)
        return super().item(m, key, site) if is_named else tensor_view(m, self).item(m, key, site)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        return tensor_view(m, self).operate(m, operator, other, site, reflected)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        is_shared = gives_itself(name) or IS_MODULE.holds(self)
        result = UNKNOWN if is_shared else tensor_view(m, self).call_method(m, name, call)
        if result is not UNKNOWN and tensor_method(name).is_distinctive:
            IS_TENSOR.learn(self)
        return super().call_method(m, name, call) if result is UNKNOWN else result


def attribute(m: Machine, symbol: Symbol, name: str) -> Value:
    if name == "grad":
        touch_gradients(m)
    if found := unknown_tensors.attribute(m, symbol, name):
        return found
    if name == "dtype":
        return DType()
    if name in ("device", "is_cuda") and IS_PARAMETER.holds(symbol) and (owner := owner_of(symbol)):
        placement = owner.first_placement(m)
        return device_of(m, placement, owner) if name == "device" else Tensor(m, placement).attribute(m, name)
    value = symbol.cell(name)
    if isinstance(value, Symbol) and value.parent is symbol:
        unknown_tensors.named(m, value, name)
    if name == "device" and isinstance(value, Symbol):
        IS_DEVICE.learn(value)
        IS_DEVICE_OF_UNKNOWN.learn(value, not IS_MODULE.holds(symbol))
    return value


def method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
    if (maker := MADE_BY.of(symbol)) and is_named(f"{maker}.{name}"):
        return call_external(m, f"{maker}.{name}", call)
    if is_for_another_framework(call.site.source):
        return None
    publish(m, Called(name, call, symbol))
    if name == "add_argument":
        return UNKNOWN
    if name in ("train", "eval") and len(call.values()) <= 1:
        IS_MODULE.learn(symbol)
        switch(m, as_module(m, symbol, call.site) if not owner_of(symbol) else symbol, name, call)
        if owner := owner_of(symbol):
            owner.forget_all_traits(m, State.MODE)
        return symbol
    if result := training_method(m, symbol, name, call) or unknown_tensors.method(m, symbol, name, call):
        return result
    if array := drawn(m, symbol, name, call):
        return array
    if name == "item" and not call.values():
        return host_data("builtins.float")
    if name == "set_state" and MADE_BY.of(symbol) == "torch.Generator":
        return UNKNOWN
    if name in _GIVE_HOST_DATA:
        return host_data()
    if name == "from_pretrained":
        return mapped_by_strategy(m, call)
    if name == "load_state_dict":
        return restore_unknown(m, symbol, call)
    if (owner := owner_of(symbol)) and name in ("detach", "numpy") and _is_a_weight(symbol):
        return Tensor(m, owner.first_placement(m), is_parameter=True).call_method(m, name, call)
    if owner:
        return _method_of_a_part(m, owner, name, call)
    if name in MOVES or name in CASTS:
        return _converted(m, symbol, name, call)
    if name in ("parameters", "named_parameters"):
        IS_MODULE.learn(symbol)
        return as_module(m, symbol, call.site).iterator(m, name)
    if name == "__call__":
        return _called(m, symbol, call)
    if name == "state_dict" and not call.values():
        return snapshot(m, symbol, None, call)
    module = symbol.cells.get(State.AS_MODULE) if IS_MODULE.holds(symbol) else None
    output = method_result(m, name, call, module.placement if isinstance(module, Module) else UNKNOWN)
    if output is not UNKNOWN and name not in ("get", "pop"):
        UNKNOWN.call(m, call)
        symbol.forget(m)
        return output
    return None


def _is_a_weight(part: Symbol) -> bool:
    name = FIELD_NAME.of(part)
    is_its_data = name == "data" and part.parent is not None and _is_a_weight(part.parent)
    return IS_PARAMETER.holds(part) or name in ("weight", "bias") or is_its_data


def _called(m: Machine, symbol: Symbol, call: Call) -> Value | None:
    module = symbol.cells.get(State.AS_MODULE)
    if m.passes and not world(m).model_calls:
        record(m, Act.RUN, call.site, symbol, guard=is_grad_disabled(m))
    given_to_unseen_code(m, symbol, call)
    if isinstance(module, Module) or unknown_tensors.is_called_as_a_layer(m, call):
        output = model_output(m, call, module.placement if isinstance(module, Module) else UNKNOWN)
    elif (placement := accelerated_argument(m, call)) is not UNKNOWN:
        output = holding(Tensor(m, placement))
    else:
        return None
    m.unseen_calls += 1
    m.escape(*call.values())
    return output


def _converted(m: Machine, symbol: Symbol, name: str, call: Call) -> Value:
    module = as_module(m, symbol, call.site)
    conversion = convert(m, module, name, call)
    device = conversion.device
    before = tensor_view(m, symbol)
    placement = placed_by(m, call, device, "moved to {}", before.placement)
    dtype = dtype_argument(m, name, call, before.dtype)
    unknown_tensors.converted(m, symbol, before, conversion, call)
    if device is not NONE and (MADE_BY.of(symbol) or "").endswith(".from_pretrained"):
        IS_MODULE.learn(symbol)
    if device is not NONE:
        part_moved(m, symbol, conversion, placement, call)
        for field, value in list(symbol.cells.items()):  # a graph, or a batch object, moves what it holds
            if isinstance(field, str) and cases(m, value, Tensor):
                m.write(symbol, field, Symbol())
    if State.PLACEMENT in symbol.cells and device is not NONE:
        m.write(symbol, State.PLACEMENT, UNKNOWN)  # some batch objects move in place
    result = _ConvertedUnknown()
    result.facts, result.excluded = symbol.facts, (None,)
    result.cells.update({State.AS_MODULE: module, State.PLACEMENT: placement, State.DTYPE: dtype})
    return result


def _method_of_a_part(m: Machine, owner: Module, name: str, call: Call) -> Value:
    if name.removeprefix("named_") in ("parameters", "modules", "children"):
        return owner.iterator(m, name)
    if name in _CHANGE_A_TRAIT:
        owner.forget_all_traits(m, *_CHANGE_A_TRAIT[name])
    if name in _ADD_A_LAYER:
        m.overwrite(owner, State.EXTENDED, TRUE)
    if name == "__call__":
        return model_output(m, call, owner.placement)
    if name in MOVES or name in ("to_empty", "register_parameter", "type"):
        owner.forget_placements(m)
    for _, member, _ in owner.members(m):  # the part may be any of those that define this method
        if isinstance(member, Module) and member.cls and member.cls.find(m, name):
            member.forget_kept_tensors(m)
    return method_result(m, name, call, owner.placement)


def changed(m: Machine, symbol: Symbol, name: str | None, value: Value) -> None:
    """An attribute was assigned or, with None, unseen code got hold of the symbol."""
    if name is None and not (symbol.facts or symbol.cells or symbol.parent):
        return
    if name is not None:
        publish(m, Assigned(name, symbol, value, m.statement))
    if name == "grad":
        touch_gradients(m)
    elif name == "training":
        record(m, Act.TRAIN, m.statement)
    elif name in (None, IN_PLACE):
        unknown_tensors.contents_changed(m, symbol)
    if owner := owner_of(symbol):
        _part_changed(m, owner, name)
    if name is not None:
        return
    record_escape(m, symbol)
    if isinstance(module := symbol.cells.get(State.AS_MODULE), Module):
        module.forget_placements(m)
        module.forget_all_traits(m)
    if isinstance(symbol, _ConvertedUnknown):
        m.write(symbol, State.PLACEMENT, m.replace(symbol.cells[State.PLACEMENT], _unless_on_the_cpu))


def _part_changed(m: Machine, owner: Module, name: str | None) -> None:
    if name in _SETTINGS_OF_A_LAYER:
        owner.forget_all_traits(m, _SETTINGS_OF_A_LAYER[name])
        return
    if name is not None:
        m.overwrite(owner, State.EXTENDED, TRUE)  # it may be a new layer
    if owner.placement is not UNKNOWN:
        owner.forget_placements(m)
    if (
        any(owner.cells.get(key, UNKNOWN) is not UNKNOWN for key in (State.DTYPE, State.GRADIENT))
        or owner.is_unmodified
    ):
        owner.forget_all_traits(m)
        m.overwrite(owner, State.UNMODIFIED, FALSE)


def _unless_on_the_cpu(placement: Value) -> Value:
    return UNKNOWN if isinstance(placement, Placement) and placement.place.kind == "cpu" else placement


def item(m: Machine, symbol: Symbol, key: Value, site: Site) -> Value:
    return unknown_tensors.item(m, symbol, key, site)


def operation(m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
    return unknown_tensors.operate(m, symbol, operator, other, site, reflected)


def text_joined(m: Machine, start: str, rest: Value, site: Site) -> None:
    if start == GPU_INDEX:
        publish(m, DeviceNamed(GPU_INDEX, rest, Call(site, is_written=False)))
