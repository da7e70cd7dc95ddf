"""What is saved under each path, in the checked file and in those that it imports."""

from __future__ import annotations

from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from torchlint.flow.entry_points.exploring import explore
from torchlint.flow.events import Note, Remark, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.library.checkpoints.files import Keys, file_name, saved_parts
from torchlint.library.checkpoints.state_dicts import StateDict
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import World, world
from torchlint.library.dispatch.assembly import models_with, new_library
from torchlint.library.events import Called
from torchlint.library.facts.roles import IS_NAMESPACE
from torchlint.library.nn.modules import Module
from torchlint.library.nn.wrappers import Wrapper
from torchlint.library.tensor.arrays import Array
from torchlint.source.parsing import Source


class Content(NamedTuple):
    """`prefix` is what wrappers have put before the keys of weights, where that is known."""

    kind: Literal["weights", "object", "other"]
    note: Note | None = None
    prefix: str | None = None
    is_unconditional: bool = False  # whenever that wrapper is made, the weights are saved through it


class CheckpointSaved(Remark):
    path: str
    contents: dict[Keys, list[Content]]


_saves_of_imports: WeakKeyDictionary[World, dict[Source, list[CheckpointSaved]]] = WeakKeyDictionary()


def weights_in(state_dict: StateDict) -> Content:
    return Content("weights", Note(state_dict.site, "this is a dict of weights"), state_dict.prefix)


def _content(value: Value, site: Site) -> Content:
    if isinstance(value, StateDict):
        return weights_in(value)
    if isinstance(value, Module):
        return Content("object", Note(site, "this saves a whole model"))
    if isinstance(value, Array) and (value.shape.least_rank or value.dtype is not UNKNOWN):
        return Content("object", Note(site, "this saves a NumPy array"))
    if IS_NAMESPACE.holds(value):
        return Content("object", Note(site, "this saves an `argparse.Namespace`"))
    return Content("other")


def _saved(m: Machine, event: Called) -> None:
    call = event.call
    if path := file_name(m, call.argument(1, "f")):
        contents: dict[Keys, list[Content]] = {}
        for keys, guard, part in saved_parts(m, call.argument(0, "obj")):
            content = _content(part, call.site)
            if isinstance(part, StateDict) and isinstance(part.owner, Wrapper):
                is_always = m.logic.implies(m.logic.both(m.path, part.owner.born), guard)
                content = content._replace(is_unconditional=is_always)
            contents.setdefault(keys, []).append(content)
        m.emit(CheckpointSaved(m.scene(call.site), path, contents))


def saved_by_imports(m: Machine) -> list[CheckpointSaved]:
    """What the imported files save when they are run themselves."""
    known, found = _saves_of_imports.setdefault(world(m), {}), []
    for source in [scope.source for scope in m.importer.scopes]:
        if m.code(source).refers_to("torch.save"):
            if source not in known:
                analysis = explore(source, new_library(models_with(register)), m.importer.resolver)
                known[source] = analysis.events_of(CheckpointSaved)
            found += known[source]
    return found


def register(registry: Registry) -> None:
    registry.on(Called, _saved, "torch.save")
