"""What an entry point assumes of its unseen caller: where the arguments and the module are, and which modes are on."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Value, serials
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Timeline
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import EntryPointEnded
from torchlint.library.facts.devices import Placement, with_the_caller
from torchlint.library.facts.gradients import LEFT_TO_THE_CALLER
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import (
    ARGUMENT_OF,
    IS_BATCH_DEVICE,
    IS_DEVICE,
    IS_INPUT_DEVICE,
    IS_MODULE_DEVICE,
    IS_TENSOR,
    MAY_BE_GPU,
)
from torchlint.library.facts.unseen_code import SET_DEFAULT_DEVICE, SET_DEFAULT_DTYPE, chooses_devices, uses_autocast
from torchlint.library.nn.modules import Module
from torchlint.library.nn.registration import constructor_methods, takes_a_batch
from torchlint.library.packages.dataclass_settings import click_default
from torchlint.library.packages.fabric import FABRIC, Fabric
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, has_main_guard
from torchlint.source.testing import is_a_test
from torchlint.source.uses import names_in

_EXPORTERS = ("torch.onnx", "torch.jit.trace", "torch.jit.trace_module")
_TRACING_TESTS = ("torch.jit.is_tracing", "torch.onnx.is_in_onnx_export", "torchvision._is_tracing")
_TENSOR_TYPES = ("torch.Tensor", "torch.FloatTensor", "torch.LongTensor", "torch.BoolTensor")


def begin(m: Machine, function: Function, instance: Instance | None) -> None:
    world(m).first_event = len(m.events)
    world(m).first_serial = next(serials)
    world(m).watched.clear()
    decorators = {spec_of(name).decorator for name in function.decorators(m) if name}
    if "kernel" in decorators:
        m.path = NEVER  # a kernel's values look like tensors, and have other methods
    state, file = world(m), m.code(m.source)
    if file.refers_to(*SET_DEFAULT_DEVICE):
        m.overwrite(state, State.DEFAULT_DEVICE, UNKNOWN)
    if file.refers_to(*SET_DEFAULT_DTYPE):
        m.overwrite(state, State.DEFAULT_DTYPE, UNKNOWN)
    state.model_entry = None
    if function.syntax.name == "__init__" or "command" in decorators:
        return
    if isinstance(instance, Module) or uses_autocast(file):
        m.overwrite(state, State.AUTOCAST, UNKNOWN)
    is_untouched = state.cell(State.GRAD_MODE) is ABSENT  # else the caller may have switched it back
    m.overwrite(state, State.GRAD_MODE, LEFT_TO_THE_CALLER if is_untouched else UNKNOWN)
    if not isinstance(instance, Module):
        return
    held = state.held_by_the_caller
    if held is UNKNOWN or function.kind(m) == "static":
        return
    is_an_export = m.code(*function.site).refers_to(*_EXPORTERS)
    if function.syntax.name in state.constructor_methods or (
        is_an_export and not takes_a_batch(function.owner, function.syntax.name)
    ):
        _hand_over(m, instance, UNKNOWN)
        return
    state.model_entry = held
    if instance.placement is not held:  # it was forgotten, for what another method does to it
        _hand_over(m, instance, held)


def release(m: Machine, instance: Instance) -> None:
    """A new instance goes to the callers of its methods. Whoever holds a module moves it."""
    state = world(m)
    state.held_by_the_caller = UNKNOWN
    if isinstance(instance, Module):
        state.constructor_methods = constructor_methods(m, instance)
        is_a_script = state.trains_at_top_level or _trains_or_exports(m.code(m.source))
        if not is_a_script or chooses_devices(m.code(m.source)):  # else it is for the CPU alone
            note = Note(instance.site, "whoever holds this module decides where its parameters and inputs are")
            state.held_by_the_caller = with_the_caller(m, note, MAY_BE_GPU, IS_MODULE_DEVICE)
    if isinstance(instance, Module) or instance.is_partial:  # a base that can't be seen may be a module
        _hand_over(m, instance, state.held_by_the_caller)


def _trains_or_exports(file: Code) -> bool:
    return file.refers_to("torch.onnx.export") or (
        file.calls("backward") and file.calls("step") and has_main_guard(file.source)
    )


def _hand_over(m: Machine, module: Instance, placement: Value) -> None:
    registered = {member.value for member in module.members(m)} if isinstance(module, Module) else set()
    reached = m.reachable([module])
    buffers = {each.cells.get(name) for each in reached if isinstance(each, Module) for name in each.buffers}
    for value in reached:
        is_carried = isinstance(value, Tensor) and (value.is_parameter or value in registered or value in buffers)
        if isinstance(value, Module | Tensor) and (is_carried or isinstance(value, Module)):
            stays = any(each.chosen and each.place.kind == "cpu" for _, each in cases(m, value.placement, Placement))
            m.overwrite(value, State.PLACEMENT, placement if value in registered and not stays else UNKNOWN)
            value.forget_traits(m)
            if isinstance(value, Module):
                m.overwrite(value, State.UNMODIFIED, FALSE)


def argument(m: Machine, function: Function, parameter: tree.Parameter, types: Sequence[str]) -> Symbol:
    if [*types] == [FABRIC]:
        return Fabric()
    symbol = Symbol()
    symbol.age = world(m).first_serial - 1
    if len(types) == 1:
        TYPE.learn(symbol, "torch.Tensor" if types[0] in _TENSOR_TYPES else types[0])
    if "torch.device" in types:
        IS_DEVICE.learn(symbol)
    if TYPE.of(symbol) == "torch.Tensor":
        IS_TENSOR.learn(symbol)
    # What a constructor gets needn't follow the module, a test gets fixtures, and a tracer's helper runs on the CPU.
    if function.syntax.name == "__init__" or is_a_test(*function.site) or _is_only_called_when_tracing(*function.site):
        return symbol
    placement = world(m).model_entry
    is_batch = placement is not None and takes_a_batch(function.owner, function.syntax.name)
    if not (is_batch and function.syntax.parameters.index(parameter) == 1):
        note = Note(function.site.at(parameter), "the caller decides where this is")
        is_static = function.kind(m) == "static" and world(m).held_by_the_caller is not UNKNOWN
        placement = with_the_caller(m, note, *([MAY_BE_GPU] if placement is not None or is_static else []))
    assert isinstance(placement, Placement) and placement.place.symbol is not None
    if is_batch or IS_TENSOR.holds(symbol):
        IS_INPUT_DEVICE.learn(placement.place.symbol)
    if is_batch:
        IS_BATCH_DEVICE.learn(placement.place.symbol)
    ARGUMENT_OF.learn(symbol, "model" if is_batch else "helper" if world(m).model_entry is None else "method")
    symbol.cells[State.AS_TENSOR] = Tensor(m, placement)
    return symbol


def supplied_default(m: Machine, function: Function, name: str) -> Value | None:
    return click_default(m, function, name)


def end(m: Machine, outliving: Sequence[Value]) -> None:
    publish(m, EntryPointEnded(Timeline(m, world(m).first_event), outliving))


def _is_only_called_when_tracing(source: Source, function: tree.Node, depth: int = 2) -> bool:
    def is_traced(use: tree.Name) -> bool:
        for child, parent in pairwise(source.ancestors(use)):
            match parent:
                case tree.If(tree.Call(test), body) if child in body and Code(source, test).refers_to(*_TRACING_TESTS):
                    return True
        return depth > 0 and _is_only_called_when_tracing(source, source.scope(use), depth - 1)

    if not isinstance(function, tree.FunctionDef) or not Code.of(source).refers_to(*_TRACING_TESTS):
        return False
    uses = names_in(source, source.module, function.name)
    return bool(uses) and all(map(is_traced, uses))
