"""Blocks and decorators that switch autograd off, or autocast on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.library import External
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Const, Definite, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library import names
from torchlint.library.conversions import typed
from torchlint.library.devices import Device, DeviceRefused
from torchlint.library.places import cases
from torchlint.library.timeline import Act, record
from torchlint.library.traits import NoGrad
from torchlint.library.world import MODELS, State, models, world
from torchlint.source import tree
from torchlint.source.uses import is_discarded

_SWITCH_OFF = ("torch.no_grad", "torch.inference_mode")
_SETTINGS = (State.DEFAULT_DEVICE, State.GRAD_MODE, State.AUTOCAST)
_SETTING_WORDS = frozenset(
    "autocast no_grad inference_mode set_grad_enabled set_default_device set_default_tensor_type enter_context".split()
)


@dataclass(slots=True, eq=False)
class Autocast(Value):
    note: Note
    on_cuda: Guard
    dtype: Value  # of a layer's output, where the code names it


@dataclass(frozen=True)
class ContextNotEntered(Event):
    name: str
    how: Literal["discarded", "joined", "not called"]


class _Switch(Definite):
    __slots__ = ("key", "setting")

    def __init__(self, key: State, setting: Value) -> None:
        self.key = key
        self.setting = setting

    def enter(self, m: Machine, site: Site) -> AbstractContextManager[Value]:
        return world(m).setting(m, self.key, self.setting)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        m.write(world(m), self.key, UNKNOWN)  # it is entered by hand
        return UNKNOWN

    def forget(self, m: Machine) -> None:
        m.write(world(m), self.key, UNKNOWN)


def _switch(m: Machine, call: Call, name: str, key: State, setting: Value) -> Value:
    source, node = call.site
    parent = source.parents[node]
    if is_discarded(source, node):
        m.emit(ContextNotEntered(m.scene(call.site), name, "discarded"))
    match parent:
        case tree.BoolOp(left, "and") if left is node and isinstance(source.parents[parent], tree.WithItem):
            m.emit(ContextNotEntered(m.scene(call.site), name, "joined"))
    return _Switch(key, setting)


def _switch_off(name: str, m: Machine, call: Call) -> Value:
    mode = call.argument(0, "mode", TRUE)
    if not isinstance(m.narrow(mode), Const) and name == "torch.no_grad":
        return UNKNOWN
    off = NoGrad(Note(call.site, "autograd is off in this block"), is_inference=name == "torch.inference_mode")
    return _switch(m, call, name, State.GRAD_MODE, m.either(m.truth(mode), off, UNKNOWN))


@models("torch.enable_grad")
def _enable(m: Machine, call: Call) -> Value:
    return _switch(m, call, "torch.enable_grad", State.GRAD_MODE, ABSENT)


@models("torch.set_grad_enabled")
def _set_enabled(m: Machine, call: Call) -> Value:
    off = NoGrad(Note(call.site, "this switches autograd off"))
    mode = m.either(m.truth(call.argument(0, "mode")), ABSENT, off)
    if isinstance(call.site.source.parents[call.site.node], tree.ExprStmt):
        m.write(world(m), State.GRAD_MODE, mode)
    return _Switch(State.GRAD_MODE, mode)


@models("torch.autocast", "torch.amp.autocast")
def _autocast(m: Machine, call: Call) -> Value:
    kind = call.argument(0, "device_type")
    for guard, _ in cases(m, kind, Device):
        m.emit(DeviceRefused(m.scene(call.site), guard, "autocast", call.site_of(0, "device_type")))
    on_cuda = m.when(kind, lambda each: each.compare(m, "==", Const("cuda")) or m.logic.atom())
    return _casting(m, call, on_cuda, call.argument(2, "enabled", TRUE))


@models("torch.cuda.amp.autocast")
def _cuda_autocast(m: Machine, call: Call) -> Value:
    return _casting(m, call, ALWAYS, call.argument(0, "enabled", TRUE))


def _casting(m: Machine, call: Call, on_cuda: Guard, enabled: Value) -> Value:
    record(m, Act.AUTOCAST, call.site)
    on = Autocast(
        Note(call.site, "autocast is on in this block"),
        m.logic.both(on_cuda, world(m).has(m, "cuda")),
        typed(m, call.keywords.get("dtype", ABSENT), call.site, UNKNOWN),
    )
    return _switch(m, call, "autocast", State.AUTOCAST, m.either(m.truth(enabled), on, ABSENT))


def decorated(m: Machine, function: Function) -> AbstractContextManager[object]:
    stack = ExitStack()
    for name, node in zip(function.decorators(m), function.syntax.decorators, strict=False):
        if name in _SWITCH_OFF and not (isinstance(node, tree.Call) and node.arguments):
            off = NoGrad(Note(function.site.at(node), "autograd is off in here"), name == "torch.inference_mode")
            stack.enter_context(world(m).setting(m, State.GRAD_MODE, off))
        elif name and name.endswith("autocast"):
            with m.detached(function.scope):
                switch = m.evaluate(node)
            setting = switch.setting if isinstance(switch, _Switch) else UNKNOWN
            stack.enter_context(world(m).setting(m, State.AUTOCAST, setting))
            record(m, Act.AUTOCAST, function.site)
        elif not name or name.startswith("torch.") or not names.leaves_the_modes(name):
            stack.enter_context(world(m).setting(m, State.GRAD_MODE, UNKNOWN))
    return stack


def unknown_context(m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]:
    if isinstance(manager, External) and manager.name in _SWITCH_OFF and isinstance(site.node, tree.WithItem):
        m.emit(ContextNotEntered(m.scene(site.at(site.node.manager)), manager.name, "not called"))
    if isinstance(manager, Symbol) and names.leaves_the_default_device(str(MADE_BY.of(manager))):
        return nullcontext(manager)
    if isinstance(manager, Instance) and manager.cls and not manager.is_partial:
        words = {word for cls in manager.cls.ancestry(m) for word in cls.scope.source.mentions(cls.syntax)}
        if not words & _SETTING_WORDS:
            return nullcontext(UNKNOWN)
    return _anything_set(m)


@contextmanager
def _anything_set(m: Machine) -> Iterator[Value]:
    record(m, Act.AUTOCAST, m.statement)
    with ExitStack() as stack:
        for key in _SETTINGS:
            stack.enter_context(world(m).setting(m, key, UNKNOWN))
        yield UNKNOWN


MODELS.update({name: partial(_switch_off, name) for name in _SWITCH_OFF})
