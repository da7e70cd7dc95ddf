"""What a distinctive method shows about a value that is otherwise unknown."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, TRUE, UNKNOWN, Const, Value, certainty, options
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library import (
    api,
    assignments,
    autograd,
    modes,
    precision,
    saved,
    staleness,
    state_dicts,
    tables,
    training_calls,
    unknown_tensors,
)
from torchlint.library.conversions import CASTS, MOVES, dtype_argument
from torchlint.library.device_maps import STRATEGIES
from torchlint.library.devices import DType, device_of, placed
from torchlint.library.events import StateRestored
from torchlint.library.host_data import drawn, host_data
from torchlint.library.modules import Module, owner_of
from torchlint.library.moves import convert, empty_members, mapped_members
from torchlint.library.places import UNSEEN, Placement, cases
from torchlint.library.pretrained import from_pretrained
from torchlint.library.roles import FIELD_NAME, IS_DEVICE, IS_DEVICE_OF_UNKNOWN, IS_MODULE, IS_PARAMETER, IS_TENSOR
from torchlint.library.settings import declare_option
from torchlint.library.tensors import Tensor, as_tensors, output_of_unseen_model, tensor_view
from torchlint.library.timeline import record_escape
from torchlint.library.traits import state_of
from torchlint.library.weights import assigns
from torchlint.library.world import MODELS, State, world

_GIVE_HOST_DATA = ("tolist", "numpy", "to_numpy", "astype")
_SETTINGS_OF_A_LAYER = {"requires_grad": State.GRADIENT, "grad": State.UNINITIALIZED, "training": State.MODE}
_CHANGE_A_TRAIT = {
    **dict.fromkeys(("requires_grad_", "detach_"), (State.GRADIENT,)),
    **dict.fromkeys(("eval", "train"), (State.MODE,)),
    **dict.fromkeys((*CASTS, "to", "type"), (State.DTYPE,)),
    "apply": (State.GRADIENT, State.MODE, State.DTYPE),
}


class Converted(Symbol):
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
        is_shared = name in MOVES or name in CASTS or name in tables.RETURNS_THE_MODULE or IS_MODULE.holds(self)
        result = UNKNOWN if is_shared else tensor_view(m, self).call_method(m, name, call)
        if result is not UNKNOWN and name in tables.ONLY_A_TENSOR_HAS:
            IS_TENSOR.learn(self)
        return super().call_method(m, name, call) if result is UNKNOWN else result


def as_module(m: Machine, symbol: Symbol, site: Site) -> Module:
    """What the symbol is, if it is a module."""
    module = symbol.cells.get(State.AS_MODULE)
    if not isinstance(module, Module):
        module = symbol.cells[State.AS_MODULE] = Module(m, None, site, Placement(UNSEEN, ()))
        module.born, module.age = ALWAYS, symbol.age
        module.cells.update({State.UNMODIFIED: FALSE, State.MODE: UNKNOWN})
        module.stands_for = symbol
    return module


def attribute(m: Machine, symbol: Symbol, name: str) -> Value:
    if name == "grad":
        autograd.touch_gradients(m)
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
        IS_DEVICE_OF_UNKNOWN.learn(value)
    return value


def method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
    if name == "add_argument":
        declare_option(m, call)
        return UNKNOWN
    saved.method_called(m, symbol, name, call)
    if name in ("train", "eval") and len(call.values()) <= 1:
        IS_MODULE.learn(symbol)
        modes.switch(m, as_module(m, symbol, call.site) if not owner_of(symbol) else symbol, name, call)
        if owner := owner_of(symbol):
            owner.forget_all_traits(m, State.MODE)
        return symbol
    if result := training_calls.unknown_method(m, symbol, name, call) or unknown_tensors.method(m, symbol, name, call):
        return result
    if array := drawn(m, symbol, name, call):
        return array
    if name == "item" and not call.values():
        return host_data("builtins.float")
    if name == "set_state" and MADE_BY.of(symbol) == "torch.Generator":
        return MODELS["torch.set_rng_state"](m, call)
    if name in _GIVE_HOST_DATA:
        return host_data()
    if name == "from_pretrained":
        return mapped_by_strategy(m, call)
    if name == "load_state_dict":
        return _restore(m, symbol, call)
    if owner := owner_of(symbol):
        return _method_of_a_part(m, owner, name, call)
    if name in MOVES or name in CASTS:
        return _converted(m, symbol, name, call)
    if name in ("parameters", "named_parameters"):
        IS_MODULE.learn(symbol)
        return as_module(m, symbol, call.site).iterator(m, name)
    if name == "__call__":
        return _called(m, symbol, call)
    if name == "state_dict" and not call.values():
        return state_dicts.snapshot(m, symbol, None, call)
    return None


def _called(m: Machine, symbol: Symbol, call: Call) -> Value | None:
    module = symbol.cells.get(State.AS_MODULE)
    given = m.narrow(call.argument(0, default=UNKNOWN))
    if m.passes and not world(m).model_calls:
        modes.run_unknown(m, symbol, call)
    if isinstance(module, Module) and IS_MODULE.holds(symbol):
        dtypes = (
            (state_of(m, as_tensors(m, given), State.DTYPE), call.site_of(0)),
            (state_of(m, module, State.DTYPE), None),
        )
        precision.require_same_dtype(m, *dtypes, call.site, other_is_model=True, is_model_seen=False)
    if not isinstance(module, Module) and not unknown_tensors.is_called_as_a_layer(m, call):
        return None
    m.unseen_calls += 1
    output = output_of_unseen_model(m, given, call.site)
    m.escape(*call.values())
    return output


def mapped_by_strategy(m: Machine, call: Call) -> Value | None:
    """`from_pretrained(device_map="auto")` is evidence on any class."""
    device_map = call.keywords.get("device_map", NONE)
    if not any(isinstance(each, Const) and each.value in STRATEGIES for each in options(device_map)):
        return None
    model = from_pretrained(m, None, call)
    model.forget_placement(m)
    model.cells[State.QUANTIZATION] = UNKNOWN
    return model


def _converted(m: Machine, symbol: Symbol, name: str, call: Call) -> Value:
    api.method_called(m, None, name, call)
    module = as_module(m, symbol, call.site)
    device = convert(m, module, name, call)
    before = tensor_view(m, symbol)
    placement = placed(m, device, call.site, "moved to {}", before.placement, call)
    dtype = dtype_argument(m, name, call, before.dtype)
    unknown_tensors.converted(m, symbol, before, name, call)
    if device is not NONE:
        for field, value in list(symbol.cells.items()):  # a graph, or a batch object, moves what it holds
            if isinstance(field, str) and cases(m, value, Tensor):
                m.write(symbol, field, Symbol())
    if State.PLACEMENT in symbol.cells and device is not NONE:
        m.write(symbol, State.PLACEMENT, UNKNOWN)  # some batch objects move in place
    result = Converted()
    result.facts, result.excluded = symbol.facts, (None,)
    result.cells.update({State.AS_MODULE: module, State.PLACEMENT: placement, State.DTYPE: dtype})
    return result


def _method_of_a_part(m: Machine, owner: Module, name: str, call: Call) -> Value:
    if name.removeprefix("named_") in ("parameters", "modules", "children"):
        return owner.iterator(m, name)
    if name in _CHANGE_A_TRAIT:
        owner.forget_all_traits(m, *_CHANGE_A_TRAIT[name])
    if name == "__call__":
        return output_of_unseen_model(m, m.narrow(call.argument(0, default=UNKNOWN)), call.site)
    if name in MOVES or name in ("to_empty", "register_parameter", "type"):
        owner.forget_placements(m)
    for _, member, _ in owner.members(m):  # the part may be any of those that define this method
        if isinstance(member, Module) and member.cls and member.cls.find(m, name):
            member.forget_kept_tensors(m)
    return UNKNOWN


def _restore(m: Machine, symbol: Symbol, call: Call) -> Value:
    module = owner_of(symbol) or symbol.cells.get(State.AS_MODULE)
    members = module.members(m) if isinstance(module, Module) else []
    # A part of a model is as empty as the whole, but needn't be among its offloaded layers.
    mapped = [] if owner_of(symbol) else mapped_members(m, members)
    empty = empty_members(m, members[:1])
    m.emit(StateRestored(m.scene(call.site), assigns(m, call), False, empty, mapped))
    if isinstance(module, Module) and (empty_members(m, members) or "assign" in call.keywords):
        module.forget_placements(m)
    saved.restored(m, symbol, call)
    return state_dicts.KeyReport(call.site) if IS_MODULE.holds(symbol) else UNKNOWN


def changed(m: Machine, symbol: Symbol, name: str | None, value: Value) -> None:
    """An attribute was assigned or, with None, unseen code got hold of the symbol."""
    if name is None and not (symbol.facts or symbol.cells or symbol.parent):
        return
    if name is not None:
        _assigned(m, symbol, name)
    if name in (None, "__setitem__"):
        unknown_tensors.contents_changed(m, symbol)
    if name is not None and isinstance(holder := owner_of(symbol) or symbol.cells.get(State.AS_MODULE), Module):
        staleness.assigned(m, holder, name, value)
    if owner := owner_of(symbol):
        _part_changed(m, owner, name)
    if name is not None:
        return
    record_escape(m, symbol)
    if isinstance(module := symbol.cells.get(State.AS_MODULE), Module):
        module.forget_placements(m)
        module.forget_all_traits(m)
    if isinstance(symbol, Converted):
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


def _assigned(m: Machine, symbol: Symbol, name: str) -> None:
    if name == "grad":
        autograd.touch_gradients(m)
    elif name == "training":
        modes.switch_by_hand(m)
    elif IS_PARAMETER.holds(symbol) or IS_TENSOR.holds(symbol) or FIELD_NAME.of(symbol) in ("weight", "bias"):
        assignments.on_tensor(m, name)
    elif FIELD_NAME.of(symbol) == "data" and symbol.parent and IS_PARAMETER.holds(symbol.parent):
        assignments.on_tensor(m, name, is_data=True)


def _unless_on_the_cpu(placement: Value) -> Value:
    return UNKNOWN if isinstance(placement, Placement) and placement.place.kind == "cpu" else placement
