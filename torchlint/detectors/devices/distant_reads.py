"""A tensor that a library reads as an array, where only the rest of the project shows its device."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.distant_places import off_the_cpu
from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.detectors.questions import Question, is_in_the_checked_file
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.events import Called
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.arrays import is_host_data
from torchlint.library.tensor.tensors import tensor_method
from torchlint.library.tensor.unseen_results import placement_of_data
from torchlint.project.index import Project
from torchlint.project.slicing.backward import Slicer, local_slicer_of
from torchlint.project.slicing.flows import Flow
from torchlint.source import tree

_MAX_METHODS = 6


class _ReadByALibrary(Question):
    has_gpu: Guard
    api: str
    given: Site

    @property
    def subject(self) -> Site:
        return self.given

    def answer(self, project: Project) -> Iterator[Event]:
        given = self.flow(self.given)
        if _is_a_tensor(local_slicer_of(project), given) and (away := off_the_cpu(project, self.scene.site, given)):
            yield ReadOnHost(self.settled(), self.api, self.given, [(self.has_gpu, away)], False, (), (), None)


def _is_a_tensor(slicer: Slicer, value: Flow, depth: int = _MAX_METHODS) -> bool:
    """Whether its own function shows that, on every way to it. The slice of its place would also pass for a list."""

    def gives_one(origin: Flow, library: str | None) -> bool:
        if not isinstance(origin.node, tree.Call) or origin.field_name:
            return False
        if library:
            return library.startswith("torch.") and spec_of(library).keeps_accelerator
        method, receiver = tensor_method(origin.site.method or ""), origin.site.receiver
        if not (method.model and receiver and depth):
            return False
        return method.is_distinctive or _is_a_tensor(slicer, origin.at(receiver.node, ()), depth - 1)

    origins = slicer.origins(value)
    return bool(origins) and all(gives_one(*each) for each in origins)


def _read(m: Machine, event: Called) -> None:
    call, spec = event.call, spec_of(event.name)
    if spec.reads_only_lists or not is_in_the_checked_file(m, call.site):
        return
    for position in range(spec.reads_arrays):
        value, given = m.narrow(call.argument(position, default=UNKNOWN)), call.site_of(position)
        if given and not is_host_data(value) and not cases(m, placement_of_data(m, value), Placement):
            m.emit(_ReadByALibrary(m.scene(call.site), world(m).has(m, "cuda"), event.name, given))


def register(registry: Registry) -> None:
    registry.on(Called, _read, where=lambda spec: spec.reads_arrays)
