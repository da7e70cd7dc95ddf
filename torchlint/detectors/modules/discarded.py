"""Wrappers and schedulers that are made, and never used."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.classes import READ_THE_FRAME
from torchlint.library.core.registry import Registry
from torchlint.library.distributed.parallel import DATA_PARALLEL, DISTRIBUTED
from torchlint.library.events import Called
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded, is_read_later, later_reads

_WRAPPERS = ("torch.compile", DATA_PARALLEL, DISTRIBUTED)
_READ_VARIABLES = (*READ_THE_FRAME, "builtins.globals", "builtins.eval")


class WrapperDiscarded(Event):
    name: str
    wrapped: Site


class SchedulerUnused(Event):
    pass


def _wrapped(m: Machine, event: Called) -> None:
    call = event.call
    wrapped = call.site_of(0, "model" if event.name == "torch.compile" else "module")
    if wrapped is None or not is_discarded(*call.site):
        return
    node = wrapped.node
    is_used = isinstance(node, tree.Name) and is_read_later(wrapped.source, call.site.parent.node, node.id)
    if is_used or isinstance(node, tree.Attribute):
        m.emit(WrapperDiscarded(m.scene(call.site), event.name.rpartition(".")[2], wrapped))


def _scheduler_made(m: Machine, event: Called) -> None:
    source, node = site = event.call.site
    scope = Code(source, source.scope(node))
    if is_discarded(source, node):
        is_unused = isinstance(scope.node, tree.FunctionDef) or _trains(scope)
    else:  # others may import a variable of a file that doesn't train
        is_unused = _is_never_read(site) and _trains(scope) and not scope.refers_to(*_READ_VARIABLES)
    if is_unused and event.call.is_written:
        m.emit(SchedulerUnused(m.scene(site)))


def _trains(code: Code) -> bool:
    return any(each.calls("backward") for each in code.with_its_callees())


def _is_never_read(value: Site) -> bool:
    match value.parent.node:
        case tree.Assign([tree.Name(name)]) as assignment:
            return later_reads(value.source, assignment, name) == []
    return False


def register(registry: Registry) -> None:
    registry.on(Called, _wrapped, *_WRAPPERS)
    registry.on(Called, _scheduler_made, where=lambda spec: spec.model == "scheduler")
