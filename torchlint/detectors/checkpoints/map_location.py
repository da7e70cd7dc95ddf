"""`torch.load` without a `map_location`."""

from __future__ import annotations

from torchlint.detectors.checkpoints.same_run import written_by_this_run
from torchlint.flow.events import Analysis, Remark, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import Called
from torchlint.project.callers import covers_every_use
from torchlint.project.checkpoints import writers
from torchlint.project.index import Project
from torchlint.source import tree


class CheckpointLoaded(Remark):
    unmapped: Guard
    has_gpu: Guard
    literal_none: Site | None  # `map_location=None`
    path: Site | None
    is_this_runs: bool  # the same run has written the file

    def cannot_fail(self, analysis: Analysis, project: Project) -> bool:
        """Whether the source shows that each device in the file is there when it is read."""
        loads = analysis.events_at(self.scene.site.node, CheckpointLoaded)
        is_its_own_entry = self.scene.entry is self.scene.site.source.scope(self.scene.site.node)
        if self.is_this_runs or (is_its_own_entry and _every_caller_wrote_it(self, loads, project)):
            return True
        return self.path is not None and project.fact(writers.cannot_fail, self.scene.site, self.path)

    @property
    def has_mapped_fallback(self) -> bool:
        """Whether an `except` around the load tries again with a `map_location`."""
        nodes = (node for handler in self.scene.handlers for node in handler.node.walk())
        return any(isinstance(node, tree.Argument) and node.keyword == "map_location" for node in nodes)


def _every_caller_wrote_it(load: CheckpointLoaded, loads: list[CheckpointLoaded], project: Project) -> bool:
    return covers_every_use(project, load.scene, [each.scene for each in loads if each.is_this_runs])


def _loaded(m: Machine, event: Called) -> None:
    call = event.call
    written = call.site_named("map_location")
    # A None that arrives in a variable is a choice left to the caller; a literal one is the same as no argument.
    is_literal_none = written is not None and isinstance(written.node, tree.Constant) and written.node.value is None
    unmapped = m.when(call.named("map_location"), lambda value: certainty(value is ABSENT or is_literal_none))
    if unmapped != NEVER:
        literal_none = written if is_literal_none else None
        has_gpu, is_this_runs = world(m).has(m, "cuda"), m.logic.implies(m.path, written_by_this_run(m, call))
        m.emit(
            CheckpointLoaded(m.scene(call.site), unmapped, has_gpu, literal_none, call.site_named("f"), is_this_runs)
        )


def register(registry: Registry) -> None:
    registry.on(Called, _loaded, "torch.load")
