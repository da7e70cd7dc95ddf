"""Calls that need the default process group, in a program that hasn't started it."""

from __future__ import annotations

import sys

from torchlint.flow.events import Analysis, Event, Remark, Site
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.distributed.collectives import START
from torchlint.library.distributed.parallel import DISTRIBUTED
from torchlint.library.events import Called
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import calls_to, has_main_guard, visible_bindings

_SAMPLER = "torch.utils.data.DistributedSampler"
_NEED_THE_GROUP = ("torch.distributed.get_rank", "torch.distributed.get_world_size", DISTRIBUTED, _SAMPLER)
_START_NO_GROUP = ("torch", "torchvision", "torchaudio", "numpy", "tqdm")


class GroupMissing(Event):
    name: str
    guard: Guard
    follows_unseen_code: bool

    def start(self, analysis: Analysis) -> Site | None:
        """A start of the group in the same program, which comes too late or is left out."""
        starts = analysis.events_of(_GroupStarted)
        return next((each.scene.site for each in starts if each.scene.entry is self.scene.entry), None)

    def is_evident(self, analysis: Analysis, project: Project) -> bool:
        scene, logic = self.scene, self.scene.logic
        fails = logic.by_default(logic.both(scene.path, self.guard))
        if not (scene.is_possible(self.guard, by_default=True) and logic.forces(ALWAYS, fails, Atom.HARDWARE)):
            return False
        if scene.handlers or any(map(_may_start_it, analysis.external_calls.values())):
            return False
        if not self.start(analysis) and (self.follows_unseen_code or not has_main_guard(project.checked)):
            return False
        seen = {each.scene.site.node for each in analysis.events_of(_GroupStarted) if each.scene.entry is scene.entry}
        files = project.running_with(project.checked, "init_process_group")
        return files is not None and all(each in seen for file in files for each in calls_to(file, START))


class _GroupStarted(Remark):
    pass


def _may_start_it(function: str) -> bool:
    """As `Accelerator`, DeepSpeed and `init_device_mesh` do."""
    package = function.partition(".")[0]
    if function.startswith("torch.distributed."):
        return function.count(".") > 2 or "mesh" in function.lower()
    return package not in (*_START_NO_GROUP, *sys.stdlib_module_names) and spec_of(function).arguments != "unchanged"


def _started(m: Machine, event: Called) -> None:
    m.emit(_GroupStarted(m.scene(event.call.site)))


def _needed(m: Machine, event: Called) -> None:
    call = event.call
    has_its_own = any(call.named(each) is not ABSENT for each in ("group", "process_group", "device_mesh"))
    if has_its_own or (event.name == _SAMPLER and ABSENT not in (call.named("num_replicas"), call.named("rank"))):
        return
    missing = m.when(world(m).cell(State.GROUP), lambda each: certainty(each is ABSENT))
    if missing != NEVER and _begins_a_process(m.source, (scene := m.scene(call.site)).entry):
        m.emit(GroupMissing(scene, event.name.rpartition(".")[2], missing, bool(m.skipped_calls)))


def _begins_a_process(source: Source, entry: tree.Node) -> bool:
    spawned = (each.arguments[0].value for each in calls_to(source, "torch.multiprocessing.spawn") if each.arguments)
    return entry is source.module or any(
        entry in visible_bindings(source, each) for each in spawned if isinstance(each, tree.Name)
    )


def register(registry: Registry) -> None:
    registry.on(Called, _started, START)
    registry.on(Called, _needed, *_NEED_THE_GROUP, where=lambda spec: spec.model == "collective")
