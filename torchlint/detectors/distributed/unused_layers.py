"""Parameters that DDP waits for, and that no code of the model ever uses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchlint.detectors.modules.structure import is_fully_seen
from torchlint.flow.events import Event, Remark, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, Value
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.core.world import State
from torchlint.library.distributed.parallel import Parallel
from torchlint.library.events import Called, review
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import attributes_named

_TOLERATE_THEM = ("find_unused_parameters", "static_graph")
_LIST_THE_LAYERS = ("children", "named_children", "_modules", "_parameters", "__dict__", "get_submodule")
_LIST_ALL_BELOW = ("modules", "named_modules", "parameters", "named_parameters")


class UnusedUnderDdp(Event):
    guard: Guard
    name: str
    made: Site


class _Wrapped(Remark):
    unused: Sequence[UnusedUnderDdp]


def _wrapped(m: Machine, event: Called) -> None:
    wrapper, call = event.receiver, event.call
    if not isinstance(wrapper, Parallel) or call.unseen_keywords or len(call.positional) > 2:
        return
    settings = (call.keywords.get(each, FALSE) for each in _TOLERATE_THEM)
    if any(m.constant(each) is not False for each in settings):
        return
    members = wrapper.members(m)[1:]
    classes = [each.value.cls for each in members if isinstance(each.value, Module) and each.value.cls]
    files = {call.site.source, *(base.scope.source for cls in classes for base in cls.ancestry(m))}
    unused = [
        UnusedUnderDdp(m.scene(call.site), m.logic.both(guard, when), name, made)
        for guard, module, through in members
        if isinstance(module, Module) and module.cls and all(_is_readable(m, each) for each in (*through[1:], module))
        for name, made in module.assigned_at.items()
        if _is_never_read(m, module, name, files)
        for when in [_trains(m, module.cell(name))]
        if when != NEVER
    ]
    if unused:
        m.emit(_Wrapped(m.scene(call.site), unused))


def _is_readable(m: Machine, module: Module) -> bool:
    """Whether its code reaches a layer by name only."""
    if not is_fully_seen(m, module) or not module.is_unmodified:
        return False
    if module.cls is None:
        return True
    if module.cls.external_bases != ["torch.nn.Module"]:  # a `Sequential` runs whatever it holds
        return False
    code, forward = module.cls.code(m), module.cls.find(m, "forward")
    running = forward.code.with_its_callees() if isinstance(forward, Function) else code
    looks_up = any(each.refers_to("builtins.getattr", "builtins.vars", "builtins.eval") for each in code)
    lists = any(each.accesses(*_LIST_THE_LAYERS) for each in code) or any(
        each.calls(*_LIST_ALL_BELOW) for each in running
    )
    return not looks_up and not lists


def _is_never_read(m: Machine, module: Module, name: str, files: set[Source]) -> bool:
    assert module.cls is not None
    match module.assigned_at[name].node:
        case tree.Assign([tree.Attribute()], _, tree.Call()):
            own = {each.syntax for each in module.cls.ancestry(m)}
            return not any(_may_read(Site(file, each), own) for file in files for each in attributes_named(file, name))
    return False


def _may_read(use: Site, classes: set[tree.ClassDef]) -> bool:
    assert isinstance(use.node, tree.Attribute)
    if use.node in getattr(use.parent.node, "targets", ()):
        return False
    around = use.source.ancestors(use.node)
    method = next((each for each in around if isinstance(each, tree.FunctionDef)), None)
    is_on_self = (
        method is not None
        and isinstance(use.source.parents[method], tree.ClassDef)
        and [each.name for each in method.parameters[:1]] == [use.at(use.node.value).text]
    )
    return not is_on_self or not classes.isdisjoint(around)


def _trains(m: Machine, value: Value) -> Guard:
    """When it holds a parameter that requires a gradient."""
    holders = [(guard, tensor) for guard, tensor in cases(m, value, Tensor) if tensor.is_parameter]
    layers = [
        (m.logic.both(guard, each.guard), each.value)
        for guard, module in cases(m, value, Module)
        for each in module.holders(m)
    ]
    return m.logic.any_of(
        *(
            m.logic.both(guard, when)
            for guard, holder in (*holders, *layers)
            for when, gradient in cases(m, holder.cell(State.GRADIENT), Gradient)
            if gradient.is_tracked
        )
    )


def _trained(timeline: Timeline) -> Iterator[Event]:
    if timeline.of(Act.BACKWARD) or any(each.may_do(Act.BACKWARD) for each in timeline.of(Act.UNSEEN)):
        yield from (each for event in timeline.events if isinstance(event, _Wrapped) for each in event.unused)


def register(registry: Registry) -> None:
    registry.on(Called, _wrapped, "__init__")
    review(registry, _trained)
