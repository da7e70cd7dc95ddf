"""What the flow of one file leaves open, and slices of the project may settle."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torchlint.flow.events import Analysis, Event, Remark, Scene, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.events import OWN_METHOD, Called
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.project.index import Project
from torchlint.project.placement.models import runs_a_pretrained_model
from torchlint.project.slicing.backward import local_slicer_of, slicer_of
from torchlint.project.slicing.flows import Flow
from torchlint.source import tree

_MAX_DEPTH = 40  # of a place in its file's tree: each step of a slice costs as much


class Question(Remark, ABC):
    """It is asked once the analysis has ended, and only where its statement has no finding yet."""

    @property
    def subject(self) -> Site | None:
        """What tells it from another of its kind at the same place."""
        return None

    def is_settled(self, analysis: Analysis) -> bool:
        """Whether the rest of the flow has judged the matter, with the conditions that a slice lacks."""
        return False

    @abstractmethod
    def answer(self, project: Project) -> Iterator[Event]:
        """The events for rules that the project shows."""

    def answered(self, project: Project) -> list[Event]:
        """Nothing where the steps ran out, since a slice that is cut short may lack what speaks against a finding."""
        source, node = self.scene.site
        if len(source.ancestors(node)) > _MAX_DEPTH:
            return []
        slicers = slicer_of(project), local_slicer_of(project)
        for each in slicers:
            each.begin_question()
        events = list(self.answer(project))
        return events if all(each.has_steps for each in slicers) else []

    def flow(self, site: Site) -> Flow:
        return Flow(site, (), self.scene.callers)

    def settled(self, site: Site | None = None) -> Scene:
        """Its scene, without the conditions that only say which alternative of a value was being tried."""
        scene = self.scene
        return replace(scene, site=site or scene.site, path=scene.conditions[0], conditions=scene.conditions[:1])


class Run(NamedTuple):
    model: Site
    method: str


def run_of(m: Machine, event: Called) -> Run | None:
    """A call in the checked file, outside any module's methods, that may give a model its input."""
    receiver, name, site = event.receiver, event.name, event.call.site
    if receiver is None or not isinstance(receiver, (Symbol, Module)) or is_in_a_model(m) or not event.call.written:
        return None
    if isinstance(receiver, Layer) and not (receiver.has_weights or receiver.cls):
        return None
    assert isinstance(site.node, tree.Call)
    if name == "__call__":
        run: Run | None = Run(site.at(site.node.func), "forward")
    elif name in (OWN_METHOD, "forward") or runs_a_pretrained_model(name) or IS_MODULE.holds(receiver):
        is_torchs = site.method != "forward" and site.method in spec_of("torch.nn.Module").attributes
        run = Run(site.receiver, str(site.method)) if site.receiver and not is_torchs else None
    else:
        return None
    is_the_call = name in ("__call__", OWN_METHOD, site.method)
    return run if is_the_call and is_in_the_checked_file(m, site) else None


def is_in_a_model(m: Machine) -> bool:
    return world(m).model_entry is not None or bool(world(m).model_calls)


def is_in_the_checked_file(m: Machine, site: Site) -> bool:
    frames = (*m.callers, m.frame)
    return site.source is m.source and not m.in_dead_code and all(each.scope.source is m.source for each in frames)
