"""A method that leaves its model in evaluation mode, called in a training loop whose model the flow doesn't know."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.detectors.autograd.modes import TrainedInEvalMode, is_trained
from torchlint.detectors.last_pass import may_be_for_the_last_pass
from torchlint.detectors.questions import Question
from torchlint.flow.events import Analysis, Event, Scene, Site
from torchlint.flow.logic import NEVER
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.events import review
from torchlint.project.index import Project
from torchlint.project.preparing import given_to_prepare, unwrapped
from torchlint.project.slicing.backward import Slicer, slicer_of
from torchlint.project.slicing.calls import runs_as_written
from torchlint.project.slicing.flows import Field, Flow
from torchlint.source import tree


class _CalledBetweenSteps(Question):
    model: Site
    method: str
    run: Scene

    def is_settled(self, analysis: Analysis) -> bool:
        return self.scene.site.node in analysis.project_calls

    def answer(self, project: Project) -> Iterator[Event]:
        slicer = slicer_of(project)
        methods = _definitions(slicer, Flow(self.model, (Field(self.method),)))
        switches = [_lasting_switch(slicer, each) for each in methods]
        if switches and all(switches):
            yield TrainedInEvalMode(self.scene, self.run, None, None, switches[0])


def _definitions(slicer: Slicer, method: Flow) -> list[Site]:
    found, pending = [], [method]
    for flow in pending:
        for origin, _ in slicer.origins(flow):
            if (given := given_to_prepare(slicer, origin)) is None:
                found.append(origin.site)
            elif given not in pending:
                pending.append(given)
    return found


def _lasting_switch(slicer: Slicer, method: Site) -> Site | None:
    """Its `self.eval()`, if that always runs and nothing there may undo it."""
    match method.node:
        case tree.FunctionDef(_, _, [own, *_], body) if not _may_switch_back(method):
            for statement in body:
                match statement:
                    case tree.ExprStmt(tree.Call(tree.Attribute(tree.Name(own.name), "eval"), [])):
                        return method.at(statement) if runs_as_written(slicer, method) else None
    return None


def _may_switch_back(code: Site) -> bool:
    return any(each.accesses("train", "training") for each in code.code.with_its_callees())


def _calls_on(model: Site, loop: tree.Node) -> Iterator[tuple[Site, Site, str]]:
    """Each call of a method that `nn.Module` lacks, with the model as it is written there, and the method's name."""
    for call in (model.at(each) for each in loop.walk() if isinstance(each, tree.Call)):
        if call.receiver and call.method and call.method not in spec_of("torch.nn.Module").attributes:
            own = unwrapped(call.receiver) or call.receiver
            if own.text == model.text:
                yield call, own, call.method


def _called_between_steps(timeline: Timeline) -> Iterator[Event]:
    runs = {each.site: each for each in timeline.of(Act.RUN) if each.passes and each.guard == NEVER}
    for site, run in runs.items():
        if site.source is not timeline.m.source or not isinstance(site.node, tree.Call):
            continue
        model, asked = site.at(site.node.func), set()
        switches = (site.at(each).receiver for each in site.at(site.source.scope(site.node)).code.calls_of("eval"))
        if any(each and each.text == model.text for each in switches) or not is_trained(timeline, run):
            continue  # where the function switches the model itself, the timeline shows the order
        loops = (each for each in site.source.ancestors(site.node) if isinstance(each, tree.For | tree.While))
        for loop in loops:
            for call, own, method in _calls_on(model, loop):
                scene = replace(run.scene, site=call)
                if call not in asked and not _may_switch_back(site.at(loop)) and not may_be_for_the_last_pass(scene):
                    yield _CalledBetweenSteps(scene, own, method, run.scene)
                asked.add(call)


def register(registry: Registry) -> None:
    review(registry, _called_between_steps)
