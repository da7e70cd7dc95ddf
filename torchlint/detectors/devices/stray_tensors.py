"""A tensor that a module's method makes on the CPU, and that meets the module's data only further on."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.meetings import first_meeting
from torchlint.detectors.devices.mismatches import DevicesMet
from torchlint.detectors.questions import Question, is_in_the_checked_file
from torchlint.flow.events import Analysis, Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.events import Placed
from torchlint.library.facts.devices import Placement
from torchlint.project.devices import may_change_the_default_device
from torchlint.project.index import Project
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree


class _Made(Question):
    has_gpu: Guard
    placement: Placement

    def is_settled(self, analysis: Analysis) -> bool:
        made = (
            each.on_cpu.placement
            for each in analysis.events_of(DevicesMet)
            if each.elsewhere.placement.place.may_be_a_gpu and not each.elsewhere.placement.place.is_device_of_unknown
        )
        return self.placement.was_left or any(each.trace[0].site == self.scene.site for each in made)

    def answer(self, project: Project) -> Iterator[Event]:
        meeting = first_meeting(project, Flow(self.scene.site), self.scene.site)
        if meeting and not project.fact(may_change_the_default_device):
            yield meeting.event(self, self.placement, self.has_gpu)


def _placed(m: Machine, event: Placed) -> None:
    made = event.placement
    if isinstance(made, Placement) and made.takes_a_device and world(m).model_entry and not m.frame.caller:
        spec = spec_of(m.external_calls.get(event.site.node, ""))
        if _has_an_axis(event.site, spec) and is_in_the_checked_file(m, event.site):
            m.emit(_Made(m.scene(event.site), world(m).has(m, "cuda"), made))


def _has_an_axis(call: Site, spec: Spec) -> bool:
    """An empty tensor is a placeholder."""
    sizes = argument(call.node, 0) if isinstance(call.node, tree.Call) else None
    if sizes is None or spec.model not in ("sized factory", "shaped factory", "ranked factory"):
        return False
    items = sizes.items if isinstance(sizes, tree.Display) else [sizes]
    return bool(spec.rank) or (bool(items) and not any(getattr(each, "value", None) == 0 for each in items))


def register(registry: Registry) -> None:
    registry.on(Placed, _placed)
