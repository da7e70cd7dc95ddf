"""A CPU operand that meets one from elsewhere, where they must share a device."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from torchlint.detectors.blame import call_given_placement
from torchlint.flow.events import Analysis, Event, Remark, Site
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import UNSEEN_MODEL, Combined
from torchlint.library.facts.devices import Moved, Placement, is_on_the_cpu, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_DEVICE_OF_UNKNOWN, IS_MODULE
from torchlint.library.facts.unseen_code import names_cuda
from torchlint.library.tensor.conversions import MOVES
from torchlint.project.callers import covers_every_use
from torchlint.project.devices import is_only_exported, may_have_come_back, models_may_fetch_their_input
from torchlint.project.index import Project
from torchlint.project.placement.assumptions import (
    callers_rule_it_out,
    is_a_default_nobody_takes,
    is_loaded_from_a_device,
    is_moved_afterwards,
)
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, dotted_names
from torchlint.source.testing import is_a_test


class Operand(NamedTuple):
    site: Site | None
    guard: Guard
    placement: Placement
    is_model: bool


class DevicesMet(Event):
    """An operation got one operand on the CPU and one elsewhere, and needs them together."""

    on_cpu: Operand
    elsewhere: Operand
    inner: Site | None  # the operation, when the event is at the call of a model that contains it
    is_generation: bool
    is_pretrained: bool
    unseen_model: Value | None = None  # what is called, where only the rest of the batch shows its device
    is_never_moved: bool = False  # slices of the project show that of the model

    @property
    def awaits_a_caller(self) -> bool:
        is_made_here = self.on_cpu.placement.trace[0].site.source is self.scene.site.source
        return self.elsewhere.placement.place.kind == "caller" and is_made_here and not self.on_cpu.placement.chosen

    def is_evident(self, analysis: Analysis, project: Project) -> bool:
        """Whether the two are apart in a set-up that the code provides for."""
        scene, on_cpu, elsewhere = self.scene, self.on_cpu, self.elsewhere
        place = elsewhere.placement.place
        if self.is_never_moved:
            return scene.is_possible(elsewhere.guard)
        is_a_moved_model = elsewhere.is_model and isinstance(elsewhere.placement, Moved)
        if not place.is_device or (place.is_device_of_unknown and not is_a_moved_model):
            return False
        if on_cpu.placement.chosen and IS_DEVICE_OF_UNKNOWN.holds(place.symbol) and not is_a_moved_model:
            return False  # the same choice may have put that there
        is_a_setting_elsewhere = (
            place.kind == "symbolic" and elsewhere.placement.trace[-1].site.source is not project.checked
        )
        if is_a_setting_elsewhere and is_a_test(project.checked, scene.entry):  # no user changes what a test sets up
            return False
        if self.unseen_model and not IS_MODULE.holds(self.unseen_model):
            return False
        if place.kind == "caller":
            are_apart = self._stays_behind_the_caller(analysis) and not self._is_beside_a_choice_of_the_cpu(analysis)
        else:
            are_apart = scene.is_inevitable(on_cpu.guard, given=elsewhere.guard) or self._was_never_moved()
        if not are_apart or (self.unseen_model and project.fact(models_may_fetch_their_input)):
            return False
        if may_have_come_back(elsewhere.placement, project):
            return False
        if place.kind == "caller" and (
            self._all_callers_stay_on_the_cpu(analysis, project) or project.fact(is_only_exported)
        ):
            return False
        if place.is_left_to_a_caller and is_moved_afterwards(project, scene.site, elsewhere.site):
            return False
        made = on_cpu.placement.trace[0].site
        if made.method in MOVES and on_cpu.site and is_loaded_from_a_device(project, on_cpu.site):
            return False  # only a move of another part of its batch spoke for the CPU
        if place.is_left_to_a_caller and (
            callers_rule_it_out(project, scene) or is_a_default_nobody_takes(project, made)
        ):
            return False
        return not self._model_may_move_too() and not self._importer_may_set_the_default(project)

    def _was_never_moved(self) -> bool:
        """Whether no path moves the one, and some set-up always moves the other, whichever model is in use."""
        placement = self.on_cpu.placement
        is_untouched = not (placement.chosen or placement.was_left) and self.on_cpu.guard == ALWAYS
        has_a_model = self.on_cpu.is_model or self.elsewhere.is_model
        return is_untouched and has_a_model and self.scene.is_possible(self.elsewhere.guard) and self._other_moves()

    def _other_moves(self) -> bool:
        return self.scene.logic.forces(self.scene.conditions[0], self.elsewhere.guard, Atom.HARDWARE, Atom.USUAL)

    def _holds_for_all_operands(self, analysis: Analysis) -> bool:
        """Whether the operation fails whichever of its alternatives the other operand is."""
        scene, logic = self.scene, self.scene.logic
        alike = (
            logic.all_of(each.scene.path, each.on_cpu.guard, each.elsewhere.guard)
            for each in analysis.events_at(scene.site.node, DevicesMet)
            if each.scene.conditions[0] == scene.conditions[0] and each.on_cpu.placement is self.on_cpu.placement
        )
        return scene.is_possible() and logic.forces(
            scene.conditions[0], logic.any_of(*alike), Atom.HARDWARE, Atom.USUAL
        )

    def _stays_behind_the_caller(self, analysis: Analysis) -> bool:
        scene, on_cpu, elsewhere = self.scene, self.on_cpu, self.elsewhere.placement
        is_always_here = scene.logic.implies(scene.conditions[0], scene.logic.both(scene.path, on_cpu.guard))
        is_meant = on_cpu.placement.chosen or (on_cpu.placement.was_left and not is_always_here)
        is_not_there_yet = elsewhere.was_left and not elsewhere.place.is_with_the_model
        return (
            elsewhere.place.may_be_a_gpu
            and not (is_meant or is_not_there_yet or self._may_be_the_cpu_branch())
            and (
                scene.needs_no_coincidence(on_cpu.guard, self.elsewhere.guard) or self._holds_for_all_operands(analysis)
            )
        )

    def _all_callers_stay_on_the_cpu(self, analysis: Analysis, project: Project) -> bool:
        """Only its own file's calls can show that, and only where nobody else is meant to make one."""
        met = analysis.events_at(self.scene.site.node, _MetOnTheCpu)
        if self.elsewhere.placement.place.is_with_the_model:  # its holder may move it, once it has been built
            met = [each for each in met if any(map(_is_in_a_constructor, each.scene.callers))]
        return covers_every_use(project, self.scene, [each.scene for each in met])

    def _may_be_the_cpu_branch(self) -> bool:
        """Whether the CPU operand is made under a test of which another branch, or the test itself, names CUDA."""
        source, node = self.on_cpu.placement.trace[0].site
        tests = (each for each in source.ancestors(node) if isinstance(each, tree.If | tree.IfExp))
        return any(names_cuda(Code(source, each)) for each in tests)

    def _is_beside_a_choice_of_the_cpu(self, analysis: Analysis) -> bool:
        """Whether the same function puts another operand on the CPU on purpose, and so expects everything there."""
        chosen = (each for each in analysis.events_of(DevicesMet) if each.on_cpu.placement.chosen)
        return any(
            each.elsewhere.placement.place == self.elsewhere.placement.place and each.scene.entry is self.scene.entry
            for each in chosen
        )

    def _model_may_move_too(self) -> bool:
        """Whoever changes the setting that moves the data may move the model as well."""
        if not self.on_cpu.is_model:
            return False
        if self.elsewhere.placement.place.is_assumed:
            return self.scene.logic.by_default(self.elsewhere.guard) == NEVER
        return not self._other_moves()

    def _importer_may_set_the_default(self, project: Project) -> bool:
        """Whether a script that calls this function may have made the GPU the default device first."""
        is_open = self.on_cpu.placement.is_by_default and not isinstance(self.scene.entry, tree.Module)
        return is_open and any(map(_sets_the_default_device, project.neighbours.containing("set_default_")))


class _MetOnTheCpu(Remark):
    """All of an operation's operands are on the CPU, in a call that was followed."""


def _is_in_a_constructor(call: Site) -> bool:
    return getattr(call.source.scope(call.node), "name", None) == "__init__"


def _sets_the_default_device(source: Source) -> bool:
    file = Code.of(source)
    calls = (source.parents[each] for each in file.references("torch.set_default_tensor_type"))
    types = (each.value for call in calls for each in getattr(call, "arguments", ()))
    names = ([str(each.value)] if isinstance(each, tree.Constant) else dotted_names(source, each) for each in types)
    return file.refers_to("torch.set_default_device") or any(not each or ".cuda." in "".join(each) for each in names)


def _combined(m: Machine, event: Combined) -> None:
    known = [(each, *case) for each in event.inputs for case in cases(m, each.placement, Placement)]
    on_cpu = [entry for entry in known if entry[2].place.kind == "cpu" and not entry[0].may_stay_on_cpu]
    if m.frame.caller and on_cpu and all(is_on_the_cpu(m, each.placement) for each in event.inputs):
        m.emit(_MetOnTheCpu(m.scene(event.site)))
    generates, is_pretrained = event.name == "generate", event.name in ("model", "generate")
    for cpu, cpu_guard, cpu_placement in on_cpu:
        for other, guard, placement in known:
            if other is cpu:
                continue
            elsewhere = m.logic.both(guard, _away(m, placement))
            if m.logic.all_of(m.path, cpu_guard, elsewhere) != NEVER:
                first = Operand(cpu.site, cpu_guard, cpu_placement, cpu.is_model)
                second = Operand(other.site, elsewhere, placement, other.is_model)
                callee = other.value if event.name == UNSEEN_MODEL else None
                met = DevicesMet(m.scene(event.site), first, second, None, generates, is_pretrained, callee)
                m.emit(_blame(m, met))


def _away(m: Machine, placement: Placement) -> Guard:
    return world(m).has(m, "cuda") if placement.place.kind == "dispatched" else off_the_cpu(m, placement.place)


def _blame(m: Machine, event: DevicesMet) -> DevicesMet:
    if event.on_cpu.is_model == event.elsewhere.is_model or event.elsewhere.placement.place.kind == "caller":
        return event
    data, model = (event.elsewhere, event.on_cpu) if event.on_cpu.is_model else (event.on_cpu, event.elsewhere)
    call = call_given_placement(m, data.placement, event.scene.site)
    if call is None:
        return event
    scene, argument = call
    if not isinstance(scene.site.node, tree.Call):
        return event
    data, model = data._replace(site=argument), model._replace(site=scene.site.at(scene.site.node.func))
    on_cpu, elsewhere = (model, data) if event.on_cpu.is_model else (data, model)
    inner = event.scene.site if event.scene.site != scene.site else None
    return replace(event, scene=scene, on_cpu=on_cpu, elsewhere=elsewhere, inner=inner)


def register(registry: Registry) -> None:
    registry.on(Combined, _combined)
