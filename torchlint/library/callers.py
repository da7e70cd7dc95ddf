"""What an entry point assumes of its unseen caller: where the arguments and the module are, and which modes are on."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.classes import Instance
from torchlint.flow.events import Note
from torchlint.flow.functions import Function
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import ABSENT, FALSE, UNKNOWN, Value
from torchlint.library import names
from torchlint.library.modules import Module
from torchlint.library.places import Placement, facts, with_the_caller
from torchlint.library.tensors import Tensor
from torchlint.library.traits import LEFT_TO_THE_CALLER
from torchlint.library.world import State, world
from torchlint.source import tree

_TAKE_A_BATCH = ("forward", "training_step", "validation_step", "test_step")
_WORDS_OF_A_MOVE = {"cuda", "device", "mps", "Accelerator", "Trainer"}
_TENSOR_TYPES = ("torch.Tensor", "torch.FloatTensor", "torch.LongTensor", "torch.BoolTensor")


def begin(m: Machine, function: Function, instance: Instance | None) -> None:
    state, words = world(m), m.source.mentions()
    if {"set_default_device", "set_default_tensor_type"} & words:
        m.overwrite(state, State.DEFAULT_DEVICE, UNKNOWN)
    if {"set_default_dtype", "set_default_tensor_type"} & words:
        m.overwrite(state, State.DEFAULT_DTYPE, UNKNOWN)
    state.model_entry = None
    is_command = any(name and names.is_command_decorator(name) for name in function.decorators(m))
    if function.syntax.name == "__init__" or is_command:
        return
    if isinstance(instance, Module) or "autocast" in words:
        m.overwrite(state, State.AUTOCAST, UNKNOWN)
    if state.cell(State.GRAD_MODE) is ABSENT:
        m.overwrite(state, State.GRAD_MODE, LEFT_TO_THE_CALLER)
    if isinstance(instance, Module):
        is_for_the_cpu = state.trains_at_top_level and not words & _WORDS_OF_A_MOVE
        if not is_for_the_cpu and function.kind(m) != "static" and not _helps_to_build(m, function, instance):
            note = Note(function.site, "whoever holds this module decides where its parameters and inputs are")
            state.model_entry = with_the_caller(m, note, "minds its device", "holds the module")
        _hand_over(m, instance, state.model_entry or UNKNOWN)
    elif instance and instance.is_partial:  # it may be a module, through a base that can't be seen
        _hand_over(m, instance, UNKNOWN)


def _helps_to_build(m: Machine, function: Function, module: Module) -> bool:
    """A method that `__init__` reaches runs before anybody can move the module."""
    assert module.cls is not None
    reached = ["__init__"]
    for name in reached if function.syntax.name not in _TAKE_A_BATCH else ():
        if isinstance(method := module.cls.find(m, name), Function):
            reached += sorted(method.scope.source.mentions(method.syntax) - set(reached))
    return function.syntax.name in reached


def _hand_over(m: Machine, module: Instance, placement: Value) -> None:
    registered = {member.value for member in module.members(m)} if isinstance(module, Module) else set()
    for value in m.reachable([module]):
        if isinstance(value, Module) or (isinstance(value, Tensor) and (value.is_parameter or value in registered)):
            stays = any(each.chosen and each.place.kind == "cpu" for _, each in facts(m, value.placement, Placement))
            m.overwrite(value, State.PLACEMENT, placement if value in registered and not stays else UNKNOWN)
            value.forget_traits(m)
            if isinstance(value, Module):
                m.overwrite(value, State.AS_MADE, FALSE)


def _may_be_on_a_gpu(m: Machine, function: Function) -> bool:
    """A module's methods get tensors from any device, and so do the functions of a file that deals with devices."""
    if world(m).model_entry is not None:
        return True
    is_a_function = function.owner is None and function.scope.parent is None
    return is_a_function and bool(m.source.mentions() & _WORDS_OF_A_MOVE)


def argument(m: Machine, function: Function, parameter: tree.Parameter, types: Sequence[str]) -> Symbol:
    symbol = Symbol()
    if len(types) == 1:
        symbol.hints["type"] = "torch.Tensor" if types[0] in _TENSOR_TYPES else types[0]
    if "torch.device" in types:
        symbol.hints["is device"] = True
    if symbol.hints.get("type") == "torch.Tensor":
        symbol.hints["is tensor"] = True
    if function.syntax.name == "__init__":  # what a constructor gets needn't follow the module
        return symbol
    placement = world(m).model_entry
    takes_a_batch = placement is not None and function.syntax.name in _TAKE_A_BATCH
    if not (takes_a_batch and function.syntax.parameters.index(parameter) == 1):
        note = Note(function.site.at(parameter), "the caller decides where this is")
        placement = with_the_caller(m, note, *(["minds its device"] if _may_be_on_a_gpu(m, function) else []))
    assert isinstance(placement, Placement) and placement.place.symbol is not None
    if takes_a_batch or "is tensor" in symbol.hints:
        placement.place.symbol.hints["is declared"] = True
    symbol.hints["is argument"] = "of a model" if takes_a_batch else "of a helper"
    symbol.cells[State.AS_TENSOR] = Tensor(m, placement)
    return symbol
