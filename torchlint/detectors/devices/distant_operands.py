"""Operands whose places only the rest of the project shows: a model's input, a loss's target, what NumPy reads."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.distant_places import (
    off_the_cpu,
    on_a_device,
    on_the_cpu,
    stays_on_a_device,
)
from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.detectors.devices.meetings import first_meeting
from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.detectors.questions import Question, is_in_a_model, is_in_the_checked_file, run_of
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import world
from torchlint.library.events import Called, Combined, Input
from torchlint.library.facts.devices import Placement, is_on_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.tensor.unseen_results import placement_of_data
from torchlint.project.devices import forwards_may_fetch_their_input, may_change_the_default_device
from torchlint.project.index import Project
from torchlint.project.placement.building import is_in_a_context
from torchlint.project.placement.conditions import may_go_together
from torchlint.project.placement.data import locate
from torchlint.project.placement.holders import is_only_for_building
from torchlint.project.placement.models import (
    Models,
    models_at,
)
from torchlint.project.placement.runs import takes_input_as_it_comes
from torchlint.project.slicing.backward import Slicer, local_slicer_of, slicer_of
from torchlint.project.slicing.flows import ANY, Flow
from torchlint.source import tree


class _Asked(Question):
    has_gpu: Guard

    def _away(self, project: Project, site: Site, beside: Flow | None = None) -> Placement | None:
        return off_the_cpu(project, self.scene.site, self.flow(site), beside)

    def _left_behind(self, project: Project, site: Site, must_be_a_batch: bool) -> Iterator[tuple[Flow, Operand]]:
        """Only a loop's element, or what is made nearby, is worth a search of the project."""
        data = Flow(site, (ANY,) if getattr(site.parent.node, "star", "") else (), self.scene.callers)
        nearby = locate(local_slicer_of(project), data)
        is_an_element = all(any(map(_is_iterated, each.route())) or _may_transform(each) for each in nearby.unknown)
        if nearby.on_a_device or not is_an_element or not (nearby.batches or nearby.unknown or nearby.made):
            return
        found = locate(slicer_of(project), data)
        if must_be_a_batch and found.may_be_a_scalar:
            return
        for origin in found.left_on_the_cpu([*found.batches, *([] if must_be_a_batch else found.made)]):
            if origin in found.made and _may_be_made_elsewhere(project, origin):
                continue
            message = "this loader's batches are on the CPU" if origin in found.batches else "this is made on the CPU"
            yield origin, Operand(site, ALWAYS, on_the_cpu(origin, message), False)

    def _met(self, on_cpu: Operand, site: Site | None, elsewhere: Placement, is_model: bool = False) -> DevicesMet:
        other, generates = Operand(site, self.has_gpu, elsewhere, is_model), self.scene.site.method == "generate"
        return DevicesMet(self.settled(), on_cpu, other, None, generates, False)

    def _batch_beside(self, project: Project, batch: Site, other: Site) -> Iterator[Event]:
        for origin, on_cpu in self._left_behind(project, batch, must_be_a_batch=True):
            if elsewhere := self._away(project, other, origin):
                yield self._met(on_cpu, other, elsewhere)


def _may_be_made_elsewhere(project: Project, made: Flow) -> bool:
    return is_in_a_context(slicer_of(project), made.site) or project.fact(may_change_the_default_device)


def _may_transform(origin: Flow) -> bool:
    """As in `images = augment(images)`, where only the callers show what `augment` is."""
    match origin.site.parent.node:
        case tree.Assign([tree.Name(result)], _, tree.Call(_, [tree.Argument(tree.Name(given))])):
            return result == given
    return False


def _is_iterated(step: Flow) -> bool:
    match step.source.parents.get(step.node):
        case tree.For(_, iterable):
            return iterable is step.node
        case tree.Argument() as given:
            return step.site.at(given).parent.code.refers_to("builtins.next")
    return False


class _Read(_Asked):
    tensor: Site

    def answer(self, project: Project) -> Iterator[Event]:
        if placement := self._away(project, self.tensor):
            yield ReadOnHost(self.settled(), ".numpy", self.tensor, [(self.has_gpu, placement)], False, (), (), None)


class _Met(_Asked):
    first: Site
    other: Site
    made: Placement | None  # that of the first, if it is known to be made on the CPU. Else it may be a batch

    @property
    def subject(self) -> Site:
        return self.first

    def answer(self, project: Project) -> Iterator[Event]:
        if not self.made:
            yield from self._batch_beside(project, self.first, self.other)
        elif elsewhere := self._away(project, self.other):
            yield self._met(Operand(self.first, ALWAYS, self.made, False), self.other, elsewhere)


class _Called(_Asked):
    """What is called may be a model, or a loss."""

    callee: Site
    value: Value
    method: str

    def answer(self, project: Project) -> Iterator[Event]:
        call = self.scene.site
        assert isinstance(call.node, tree.Call)
        is_a_module = isinstance(self.value, Module) or IS_MODULE.holds(self.value)
        if is_a_module or (self.method == "forward" and chooses_devices(call.at(self.scene.entry).code)):
            yield from self._as_a_model(project, call.node.arguments[0])
            for given in call.node.arguments[1:] if is_a_module else ():
                yield from self._beside_the_input(project, call.at(given.value))
            match call.node.arguments:
                case [tree.Argument(output, _, ""), tree.Argument(target, _, "")] if self.method == "forward":
                    is_a_batch = any(self._left_behind(project, call.at(target), must_be_a_batch=True))
                    if is_a_batch and self._is_a_loss(project):
                        yield from self._batch_beside(project, call.at(target), call.at(output))

    def _as_a_model(self, project: Project, given: tree.Argument) -> Iterator[Event]:
        slicer, site = slicer_of(project), self.scene.site.at(given.value)
        for origin, on_cpu in self._left_behind(project, site, must_be_a_batch=bool(given.star)):
            models = models_at(slicer, self.flow(self.callee))
            if any(not each.site.tests for each in models.wrappers) and self.method == "forward":
                return
            moves = (each for each in models.moves if not each.part and not each.parts_from(origin))
            move = next((each for each in moves if self._is_sure(slicer, each)), None)
            if move and self._takes_it_as_it_comes(project, models, given) and stays_on_a_device(slicer, models):
                yield self._met(on_cpu, self.callee, on_a_device(move, "the model moves to a device"), True)
                return

    def _beside_the_input(self, project: Project, given: Site) -> Iterator[Event]:
        """A model needn't compute with its other arguments, so each is followed to where it does."""
        for origin, on_cpu in self._left_behind(project, given, must_be_a_batch=True):
            wrappers = models_at(slicer_of(project), self.flow(self.callee)).wrappers
            meeting = all(each.site.tests for each in wrappers) and first_meeting(
                project, self.flow(given), origin.site
            )
            yield from [meeting.event(self, on_cpu.placement, self.has_gpu)] if meeting else ()
            return

    def _is_sure(self, slicer: Slicer, move: Flow) -> bool:
        there, call = locate(slicer, move), self.scene.site
        may_come_later = is_only_for_building(call.at(call.source.scope(call.node)))
        return bool(there.on_a_device) and not (
            there.on_the_cpu or may_come_later or may_go_together(slicer, move, call)
        )

    def _takes_it_as_it_comes(self, project: Project, models: Models, given: tree.Argument) -> bool:
        slicer, call = slicer_of(project), self.scene.site
        if not all(takes_input_as_it_comes(slicer, each, self.method, given, call) for each in models.known):
            return False
        return not models.others or (self.method == "forward" and not project.fact(forwards_may_fetch_their_input))

    def _is_a_loss(self, project: Project) -> bool:
        names = [each.library for each in models_at(slicer_of(project), self.flow(self.callee)).others]
        return any(name and spec_of(name).layer == "loss" for name in names)


def _is_open(m: Machine, placement: Value) -> bool:
    """Whether the flow knows no more than that it is wherever a caller keeps it."""
    return all(each.place.kind in ("caller", "unseen") for _, each in cases(m, placement, Placement))


def _is_placed(m: Machine, data: Value) -> bool:
    """Whether the flow has seen the code put it somewhere."""
    return any(
        each.chosen and each.place.kind != "caller" for _, each in cases(m, placement_of_data(m, data), Placement)
    )


def _to_numpy(m: Machine, event: Called) -> None:
    call = event.call
    is_known = is_on_the_cpu(m, placement_of_data(m, event.receiver or UNKNOWN))
    if not is_known and is_in_the_checked_file(m, call.site) and not call.values() and (tensor := call.site.receiver):
        m.emit(_Read(m.scene(call.site), world(m).has(m, "cuda"), tensor))


def _combined(m: Machine, event: Combined) -> None:
    if len(event.inputs) != 2 or event.name == "index" or any(each.is_model for each in event.inputs):
        return
    for first, other in (event.inputs, event.inputs[::-1]):
        is_a_tensor = (isinstance(other.value, Tensor) or other.value is UNKNOWN) and not _is_building(m)
        made = _made_on_the_cpu(m, first) if is_a_tensor and _is_open(m, other.placement) else None
        may_be_a_batch = (
            m.passes and _judges_an_output(event.name) and not is_in_a_model(m) and _is_open(m, first.placement)
        )
        is_worth_asking = made or (may_be_a_batch and chooses_devices(m.code(m.source)))
        if is_worth_asking and first.site and other.site and is_in_the_checked_file(m, event.site):
            m.emit(_Met(m.scene(event.site), world(m).has(m, "cuda"), first.site, other.site, made))


def _judges_an_output(operation: str) -> bool:
    return operation in ("==", "!=", "eq", "loss", "unaveraged loss", "-")


def _is_building(m: Machine) -> bool:
    """A constructor makes much on the CPU, before anything is moved, and its many callers are dear to search."""
    return any(each.function and each.function.syntax.name == "__init__" for each in (*m.callers, m.frame))


def _made_on_the_cpu(m: Machine, operand: Input) -> Placement | None:
    made = m.narrow(operand.placement)
    if isinstance(made, Placement) and made.takes_a_device and not (made.was_left or operand.may_stay_on_cpu):
        return made
    return None


def _called(m: Machine, event: Called) -> None:
    if (
        (run := run_of(m, event))
        and event.receiver
        and not all(_is_placed(m, each) for each in event.call.values() or [UNKNOWN])
    ):
        m.emit(_Called(m.scene(event.call.site), world(m).has(m, "cuda"), run.model, event.receiver, run.method))


def register(registry: Registry) -> None:
    registry.on(Called, _to_numpy, "numpy")
    registry.on(Called, _called)
    registry.on(Combined, _combined)
