"""A model that nothing in the project moves, and that is run on data from a device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.detectors.devices.distant_places import on_a_device, on_the_cpu
from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.detectors.distributed.wrappers import WrappedOnTheCpu
from torchlint.detectors.questions import Question, is_in_a_model, is_in_the_checked_file, run_of
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.distributed.parallel import DISTRIBUTED, Parallel
from torchlint.library.events import Called
from torchlint.library.facts.devices import Moved
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.nn.modules import Module
from torchlint.project.index import Project
from torchlint.project.placement.building import is_made_on_the_cpu
from torchlint.project.placement.data import locate
from torchlint.project.placement.models import (
    Model,
    models_at,
)
from torchlint.project.placement.moves import unmoved_uses
from torchlint.project.placement.runs import takes_input_as_it_comes
from torchlint.project.slicing.backward import Slicer, library_method, local_slicer_of, slicer_of
from torchlint.project.slicing.flows import ANY, Flow, argument
from torchlint.source import tree

_PREPARE = ("eval", "train", "load_state_dict", "parameters", "modules", "apply", "requires_grad_")
_MADE = "the model is made on the CPU, and nothing moves it"


@dataclass(frozen=True)
class _Failure:
    """A call that needs the model on a device."""

    call: Site
    model: Model
    data: Site | None  # None for DDP, which is given a GPU
    moved: Flow


class _Asked(Question):
    has_gpu: Guard
    model: Site

    def _event(self, failure: _Failure, site: Site, named: Site) -> Event:
        placement = on_the_cpu(failure.model.made, _MADE)
        if failure.data is None and site == failure.call:
            return WrappedOnTheCpu(self.settled(), ALWAYS, ALWAYS, placement)
        message = "this puts the input on a device" if failure.data else "this needs the model on a GPU"
        data = Operand(failure.data, self.has_gpu, on_a_device(failure.moved, message), False)
        generates = failure.call.method == "generate"
        inner = None if site == failure.call else failure.call
        model = Operand(named, ALWAYS, placement, True)
        return DevicesMet(self.settled(site), model, data, inner, generates, False, is_never_moved=True)


class _Run(_Asked):
    value: Value | None

    def answer(self, project: Project) -> Iterator[Event]:
        local, call = local_slicer_of(project), self.flow(self.scene.site)
        nearby = models_at(local, self.flow(self.model))
        is_made_here = nearby.known or any(isinstance(each.flow.node, tree.Call) for each in nearby.others)
        is_wrapped = isinstance(self.model.parent.node, tree.Argument)
        is_a_module = isinstance(self.value, Module) or IS_MODULE.holds(self.value)
        if nearby.moves or not (is_wrapped or (is_made_here and is_a_module) or _inputs(local, call)):
            return
        failure = _failure(slicer_of(project), call, self.flow(self.model))
        steps = failure.model.made.route() if failure else ()
        if failure and not any(
            each.source is not project.checked and _is_to_move_it(project, each, failure) for each in steps
        ):
            yield self._event(failure, call.site, self.model)


class _Prepared(_Asked):
    """The function that sets a model up, and has a device at hand, is the one to move it."""

    def answer(self, project: Project) -> Iterator[Event]:
        nearby, slicer = models_at(local_slicer_of(project), Flow(self.model)), slicer_of(project)
        if nearby.moves or not all(isinstance(each.flow.node, tree.Call) for each in nearby.others):
            return
        for model in models_at(slicer, Flow(self.model)).known:
            own = [each for each in model.made.route() if each.source is project.checked]
            for use in (is_made_on_the_cpu(slicer, model) and unmoved_uses(slicer, model.made)) or ():
                call = _call_with(use)
                failure = call and call.source is not project.checked and _failure(slicer, call, use)
                if failure and _is_to_move_it(project, Flow(self.model), failure):
                    yield self._event(
                        _Failure(failure.call, model, failure.data, failure.moved), own[0].site, self.model
                    )
                    return


def _callee(call: Flow) -> tree.Node | None:
    return getattr(call.node, "func", None)


def _call_with(use: Flow) -> Flow | None:
    """The call that runs a model, or wraps it."""
    parent = use.site.parent
    call = parent.parent if isinstance(parent.node, tree.Attribute | tree.Argument) else parent
    is_called = getattr(call.node, "func", None) in (use.node, parent.node) or isinstance(parent.node, tree.Argument)
    return Flow(call, (), use.calls) if isinstance(call.node, tree.Call) and is_called else None


def _inputs(slicer: Slicer, call: Flow) -> list[tuple[tree.Argument, Flow]]:
    """Its first argument with the move that has put it on a device, or else nothing."""
    for given in getattr(call.node, "arguments", ())[:1]:
        found = locate(slicer, call.at(given.value, (ANY,) if given.star else ()))
        moved_back = [each for each in found.on_the_cpu if each.site.method in ("cpu", "to")]
        if found.on_a_device and not moved_back:
            return [(given, found.on_a_device[0])]
    return []


def _failure(slicer: Slicer, call: Flow, model: Flow) -> _Failure | None:
    is_wrapped = isinstance(model.site.parent.node, tree.Argument)
    method = "forward" if _callee(call) is model.node else call.site.method or ""
    if is_wrapped:
        gpus = argument(call.node, 1, "device_ids")
        if not isinstance(gpus, tree.Display) or DISTRIBUTED not in map(library_method, slicer.callees(call)):
            return None
    elif method != "forward" and method in spec_of("torch.nn.Module").attributes:
        return None
    models = models_at(slicer, Flow(model.site, (), model.calls))
    made = [each for each in models.known if is_made_on_the_cpu(slicer, each)]
    if not made or models.moves or any(unmoved_uses(slicer, each.made, call.site) is None for each in models.known):
        return None
    if is_wrapped:
        return _Failure(call.site, made[0], None, call)
    for given, moved in _inputs(slicer, call):
        if all(takes_input_as_it_comes(slicer, each, method, given, call.site) for each in models.known):
            return _Failure(call.site, made[0], call.site.at(given.value), moved)
    return None


def _is_to_move_it(project: Project, step: Flow, failure: _Failure) -> bool:
    """An object that keeps the model, and picks the device of its data, is more so than whoever makes it."""
    if isinstance(step.node, tree.Module):
        return False
    function = step.site.at(step.source.scope(step.node))
    for entered, call in failure.model.made.crossings():
        if getattr(entered.node, "name", None) == "__init__" and call.source is step.source:
            return False
    parameters = (Flow(function.at(each)) for each in getattr(function.node, "parameters", ()))
    return function.code.calls(*_PREPARE) and (
        chooses_devices(function.code) or any(_is_a_device(slicer_of(project), each) for each in parameters)
    )


def _is_a_device(slicer: Slicer, parameter: Flow) -> bool:
    found = locate(slicer, parameter, is_a_device=True).on_a_device
    return any(each.site.method not in ("to", "cuda") for each in found)


def _is_known_to_be_moved(m: Machine, model: Value | None) -> bool:
    return isinstance(model, Module) and any(cases(m, each.value.placement, Moved) for each in model.holders(m)[:1])


def _called(m: Machine, event: Called) -> None:
    call, has_gpu = event.call, world(m).has
    if event.name in _PREPARE:
        is_its_own = not m.frame.caller and not is_in_a_model(m) and is_in_the_checked_file(m, call.site)
        if is_its_own and (model := call.site.receiver) and not _is_known_to_be_moved(m, event.receiver):
            m.emit(_Prepared(m.scene(call.site), has_gpu(m, "cuda"), model))
    elif event.name == "__init__" and isinstance(event.receiver, Parallel):
        if is_in_the_checked_file(m, call.site) and (model := call.site_of(0, "module")):
            m.emit(_Run(m.scene(call.site), has_gpu(m, "cuda"), model, event.receiver))
    elif (run := run_of(m, event)) and not _is_known_to_be_moved(m, event.receiver):
        m.emit(_Run(m.scene(call.site), has_gpu(m, "cuda"), run.model, event.receiver))


def register(registry: Registry) -> None:
    registry.on(Called, _called)
