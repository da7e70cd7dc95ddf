"""Blocks and decorators that switch autograd off, or autocast on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Const, Definite, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Called
from torchlint.library.facts.dtypes import Autocast
from torchlint.library.facts.gradients import NoGrad
from torchlint.library.facts.unseen_code import SET_DEFAULT_DEVICE, SWITCH_GRAD_MODE, uses_autocast
from torchlint.library.tensor.dtypes import typed
from torchlint.source import tree
from torchlint.source.references import Code

SWITCH_GRAD_OFF = ("torch.no_grad", "torch.inference_mode")
_SETTINGS = (State.DEFAULT_DEVICE, State.GRAD_MODE, State.AUTOCAST)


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


def _switch_off(name: str, m: Machine, call: Call) -> Value:
    mode = call.argument(0, "mode", TRUE)
    if not isinstance(m.narrow(mode), Const) and name == "torch.no_grad":
        return UNKNOWN
    off = NoGrad(Note(call.site, "autograd is off in this block"), is_inference=name == "torch.inference_mode")
    return _Switch(State.GRAD_MODE, m.either(m.truth(mode), off, UNKNOWN))


def _enable(m: Machine, call: Call) -> Value:
    return _Switch(State.GRAD_MODE, ABSENT)


def _set_enabled(m: Machine, call: Call) -> Value:
    off = NoGrad(Note(call.site, "this switches autograd off"))
    mode = m.either(m.truth(call.argument(0, "mode")), ABSENT, off)
    if isinstance(call.site.source.parents[call.site.node], tree.ExprStmt):
        m.write(world(m), State.GRAD_MODE, mode)
    return _Switch(State.GRAD_MODE, mode)


def _autocast(m: Machine, call: Call) -> Value:
    kind = call.argument(0, "device_type")
    on_cuda = m.when(kind, lambda each: each.compare(m, "==", Const("cuda")) or m.logic.atom())
    return _casting(m, call, on_cuda, call.named("enabled", TRUE))


def _cuda_autocast(m: Machine, call: Call) -> Value:
    return _casting(m, call, ALWAYS, call.named("enabled", TRUE))


def _casting(m: Machine, call: Call, on_cuda: Guard, enabled: Value) -> Value:
    record(m, Act.AUTOCAST, call.site)
    on = Autocast(
        Note(call.site, "autocast is on in this block"),
        m.logic.both(on_cuda, world(m).has(m, "cuda")),
        typed(m, call.named("dtype") if call.passes("dtype") else ABSENT, call.site, UNKNOWN),
    )
    return _Switch(State.AUTOCAST, m.either(m.truth(enabled), on, ABSENT))


def decorated(m: Machine, function: Function) -> AbstractContextManager[object]:
    stack = ExitStack()
    for name, node in zip(function.decorators(m), function.syntax.decorators, strict=False):
        if name in SWITCH_GRAD_OFF and not (isinstance(node, tree.Call) and node.arguments):
            off = NoGrad(Note(function.site.at(node), "autograd is off in here"), name == "torch.inference_mode")
            stack.enter_context(world(m).setting(m, State.GRAD_MODE, off))
        elif name and name.endswith("autocast"):
            with m.detached(function.scope):
                switch = m.evaluate(node)
            setting = switch.setting if isinstance(switch, _Switch) else UNKNOWN
            stack.enter_context(world(m).setting(m, State.AUTOCAST, setting))
            record(m, Act.AUTOCAST, function.site)
        elif not name or name.startswith("torch.") or not spec_of(name).is_plain_decorator:
            stack.enter_context(world(m).setting(m, State.GRAD_MODE, UNKNOWN))
    return stack


def unknown_context(m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]:
    publish(m, Called("__enter__", Call(site, is_written=False), manager))
    others = [each for _, each in m.alternatives(manager) if not spec_of(MADE_BY.of(each) or "").is_plain_context]
    if not others:
        return nullcontext(manager)
    if all(
        isinstance(each, _Switch) for each in others
    ):  # one of several, as in `autocast() if amp else nullcontext()`
        return _anything_set(m, [each.key for each in others if isinstance(each, _Switch)])
    cls = manager.cls if isinstance(manager, Instance) and not manager.is_partial else None
    return nullcontext(UNKNOWN) if cls and not any(map(_may_switch, cls.code(m))) else _anything_set(m)


def _may_switch(code: Code) -> bool:
    switches = code.refers_to(*SWITCH_GRAD_MODE, "torch.set_grad_enabled", *SET_DEFAULT_DEVICE)
    return switches or uses_autocast(code) or code.calls("enter_context")


@contextmanager
def _anything_set(m: Machine, keys: Sequence[State] = _SETTINGS) -> Iterator[Value]:
    record(m, Act.AUTOCAST, m.statement)
    with ExitStack() as stack:
        for key in keys:
            stack.enter_context(world(m).setting(m, key, UNKNOWN))
        yield UNKNOWN


def register(registry: Registry) -> None:
    for name in SWITCH_GRAD_OFF:
        registry.function(partial(_switch_off, name), name)
    registry.function(_enable, "torch.enable_grad")
    registry.function(_set_enabled, "torch.set_grad_enabled")
    registry.function(_autocast, "torch.autocast", "torch.amp.autocast")
    registry.function(_cuda_autocast, "torch.cuda.amp.autocast")
