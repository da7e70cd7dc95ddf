"""Where a checkpoint that is loaded came from: this very run, or a save of nothing that is on a GPU."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.exploring import explore
from torchlint.flow.events import Remark, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Choice, Const, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.facts import AS_TEXT, TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, World, world
from torchlint.library.dispatch.assembly import models_with, new_library
from torchlint.library.events import Called
from torchlint.library.facts.devices import is_on_the_cpu
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.tensor.arrays import is_host_data
from torchlint.library.tensor.unseen_results import placement_of_data
from torchlint.project.checkpoint_files import is_copied_to, last_name, saves_by_name
from torchlint.project.index import Project
from torchlint.source.parsing import Source
from torchlint.source.references import Code, has_main_guard
from torchlint.source.uses import bindings_of

_MAX_NESTING = 3


@dataclass(frozen=True)
class _Written(Remark):
    is_free_of_gpus: bool


# For each entry point, by its first serial: when it is taken to have written each file.
_written: WeakKeyDictionary[World, dict[tuple[int, Hashable], Guard]] = WeakKeyDictionary()


def written_by_this_run(m: Machine, call: Call) -> Guard:
    """When an earlier `torch.save` has written the file that this load reads."""
    written, files = _written.get(world(m), {}), _files(m, call.named("f"), call.site_named("f"))
    return m.logic.any_of(*(written.get((world(m).first_serial, each), NEVER) for each in files))


def _files(m: Machine, path: Value, written: Site | None) -> Iterator[Hashable]:
    """What stands for one file: the value of its path, and the expression within one call of its function."""
    if written and _has_one_value(written):
        yield m.frame.scope, written.text
    path = m.narrow(AS_TEXT.of(m.narrow(path)) or path)
    if isinstance(path, Const | Symbol):
        yield str(path.value).removeprefix("./") if isinstance(path, Const) else path
    elif isinstance(path, Choice):
        yield tuple((guard, getattr(each, "value", each)) for guard, each in path.alternatives)


def _has_one_value(path: Site) -> bool:
    scope = path.source.scope(path.node)
    return all(len(bindings_of(path.source, scope, each)) <= 1 for each in path.code.variables())


def _saved(m: Machine, event: Called) -> None:
    call = event.call
    # A loop that keeps its best model saves it some time. With several processes, only one of them may.
    is_in_a_loop = m.passes and State.BACKEND not in world(m).cells
    guard = m.logic.before(m.path, m.passes[0].loop.first_atom) if is_in_a_loop else m.path
    written = _written.setdefault(world(m), {})
    for file in _files(m, call.argument(1, "f"), call.site_of(1, "f")) if not m.in_dead_code else ():
        key = world(m).first_serial, file
        written[key] = m.logic.either(written.get(key, NEVER), guard)
    m.emit(_Written(m.scene(call.site), _is_free_of_gpus(m, call.argument(0, "obj"), _MAX_NESTING)))


def _is_free_of_gpus(m: Machine, saved: Value, depth: int) -> bool:
    def is_free(value: Value) -> bool:
        if isinstance(value, Seq | Dict):
            parts = list(value.elements(m).items if isinstance(value, Seq) else value.entries.values())
            is_whole = not value.is_open if isinstance(value, Dict) else value.elements(m).exact or bool(parts)
            return depth > 0 and is_whole and all(_is_free_of_gpus(m, each, depth - 1) for each in parts)
        return is_on_the_cpu(m, placement_of_data(m, value)) or (
            is_host_data(value) and TYPE.of(value) != "builtins.list"
        )

    return all(is_free(each) for _, each in m.alternatives(saved))


def is_only_saved_from_the_cpu(project: Project, path: Site) -> bool:
    """Whether the project saves a file of this name, and no such save has anything from a GPU in it."""
    name = last_name(path)
    files = [each for each in project.holding(name) if name in each.document.text] if name else []
    savers = [each for each in files if name in saves_by_name(each)]
    if any(is_copied_to(each, str(name)) for each in files):
        return False
    return bool(savers) and all(project.fact(_saves_from_the_cpu, each, str(name)) for each in savers)


def _saves_from_the_cpu(project: Project, source: Source, name: str) -> bool:
    analysis = explore(source, new_library(models_with(register)), project.resolver(source))
    saves = [analysis.events_at(call, _Written) for call in saves_by_name(source)[name]]
    if all(events and all(each.is_free_of_gpus for each in events) for events in saves):
        return True
    # A program that prepares data, with no device, no model and no checkpoint, has only the CPU's tensors.
    file = Code.of(source, project.resolver(source))
    takes_tensors_in = file.refers_to("torch.load") or file.passes("device_map") or file.passes("device")
    has_a_model = file.calls("state_dict", "backward", "eval", "parameters")
    return has_main_guard(source) and not (takes_tensors_in or has_a_model or chooses_devices(file))


def register(registry: Registry) -> None:
    registry.on(Called, _saved, "torch.save")
