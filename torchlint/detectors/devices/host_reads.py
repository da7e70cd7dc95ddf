"""Where a tensor's memory is read as a NumPy array, and where an array is given in place of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.events import Applied, Called
from torchlint.library.facts.devices import Place, Placement, off_the_cpu
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.gradients import Gradient, is_grad_enabled
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import ARGUMENT_OF, IS_BATCH_DEVICE, IS_INPUT_DEVICE, MAY_BE_GPU
from torchlint.library.facts.unseen_code import names_cuda
from torchlint.library.tensor.arrays import Array
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.project.callers import references, references_in
from torchlint.project.devices import forwards_may_give_arrays, may_have_come_back, uses_an_accelerator
from torchlint.project.index import Project
from torchlint.project.placement.assumptions import callers_rule_it_out
from torchlint.project.slicing.calls import bound_parameters
from torchlint.project.slicing.definitions import reaching
from torchlint.project.slicing.flows import argument
from torchlint.source import tree
from torchlint.source.references import Code


class ReadOnHost(Event):
    """A tensor is read as a NumPy array, by `api`. Each fact comes with its guard."""

    api: str
    written: Site | None  # the tensor, unless it is in a list
    away: Sequence[tuple[Guard, Placement]]
    may_be_on_the_cpu: bool  # on some path it has been brought back
    tracked: Sequence[tuple[Guard, Gradient]]
    dtypes: Sequence[tuple[Guard, KnownDType]]
    listed_in: Site | None
    may_be_an_array: bool = False  # it comes from code that wasn't seen, and no use has shown it to be a tensor

    @property
    def awaits_a_caller(self) -> bool:
        return any(each.place.kind == "caller" for _, each in self.away)

    def is_evident(self, guard: Guard, placement: Placement, project: Project) -> bool:
        """Whether the tensor is at one of the places in `away`, in a set-up that the project provides for."""
        scene, place = self.scene, placement.place
        if not place.is_device or place.is_device_of_unknown:
            return False
        if not (place.is_with_the_model or IS_BATCH_DEVICE.holds(place.symbol) or self._is_open_to_any(place, project)):
            return False
        # An imported file's branch that isn't understood is most likely for other callers.
        may_be_elsewhere = self.may_be_on_the_cpu or placement.trace[0].site.source is not project.checked
        if not (scene.is_inevitable(guard) or (scene.needs_no_coincidence(guard) and not may_be_elsewhere)):
            return False
        # A branch may be just the one for CPU data.
        is_believed = not placement.chosen or (place.is_with_the_model and place.kind == "caller")
        is_sure_to_run = is_believed and not any(map(_asks, scene.site.tests))
        if place.is_assumed and (self.may_be_on_the_cpu or not (is_sure_to_run or scene.is_reached_whenever(guard))):
            return False
        if self.may_be_an_array and project.fact(forwards_may_give_arrays):
            return False
        if place.is_left_to_a_caller and callers_rule_it_out(project, scene):
            return False
        has_a_gpu = place.kind != "caller" or project.fact(uses_an_accelerator)
        return has_a_gpu and not may_have_come_back(placement, project)

    def _is_open_to_any(self, place: Place, project: Project) -> bool:
        """A function that minds its argument's device elsewhere, and has no caller in the project to say more."""
        entry = self.scene.entry
        is_minded = MAY_BE_GPU.holds(place.symbol) and IS_INPUT_DEVICE.holds(place.symbol)
        return (
            is_minded
            and isinstance(entry, tree.FunctionDef)
            and not any(references(project, Site(project.checked, entry)))
        )


class ArrayGivenAsTensor(Event):
    guard: Guard
    made: Site
    written: Site | None
    api: str
    needed: Site


def _asks(test: Code) -> bool:
    return test.accesses("is_cuda", "device") or names_cuda(test)


def _read_on_host(
    m: Machine, tensor: Tensor, api: str, written: Site | None, site: Site, listed_in: Site | None = None
) -> None:
    placements = cases(m, tensor.placement, Placement)
    away = [(m.logic.both(guard, off_the_cpu(m, each.place)), each) for guard, each in placements]
    gradients = cases(m, tensor.gradient, Gradient)
    tracked = [(m.logic.both(guard, is_grad_enabled(m)), each) for guard, each in gradients if each.is_tracked]
    no_gpu = -world(m).has(m, "cuda")
    is_back = any(each.place.kind == "cpu" and each.chosen and not m.logic.implies(g, no_gpu) for g, each in placements)
    dtypes = cases(m, tensor.dtype, KnownDType)
    may_be_an_array = api != ".numpy" and (tensor.is_unproven or tensor.may_be_a_lookalike)
    m.emit(ReadOnHost(m.scene(site), api, written, away, is_back, tracked, dtypes, listed_in, may_be_an_array))


def _read_arguments(m: Machine, event: Called) -> None:
    name, call, spec = event.name, event.call, spec_of(event.name)
    for position, parameter in zip_longest(range(spec.reads_arrays), spec.parameters[: spec.reads_arrays]):
        written = call.site_of(position, parameter)
        given = as_tensors(m, call.argument(position, parameter))
        if name.partition(".")[0] == "torchaudio":  # it takes no arrays
            given = m.replace(given, _as_held_tensor)
        m.each(given, partial(_read_argument, m, event, written, 0))


def _read_argument(m: Machine, event: Called, written: Site | None, depth: int, value: Value) -> Value:
    name = event.name
    if isinstance(value, Tensor) and (depth or not spec_of(name).reads_only_lists) and not _may_be_an_array(m, value):
        _read_on_host(m, value, name, None if depth else written, event.call.site, written if depth else None)
    elif isinstance(value, Seq) and not depth:
        for item in value.elements(m).items[:2]:
            m.each(as_tensors(m, item), partial(_read_argument, m, event, written, 1))
    return value


def _as_held_tensor(value: Value) -> Value:
    """For what unseen code gave, where only a tensor will do."""
    return value.cells.get(State.AS_TENSOR, value) if isinstance(value, Symbol) and not ARGUMENT_OF.of(value) else value


def _may_be_an_array(m: Machine, tensor: Tensor) -> bool:
    """An argument that goes straight to NumPy is more likely to be one."""
    is_with_the_caller = any(each.place.kind == "caller" for _, each in cases(m, tensor.placement, Placement))
    return tensor.is_unproven and not tensor.operation and is_with_the_caller


def _to_numpy(m: Machine, event: Called) -> None:
    call = event.call
    if isinstance(event.receiver, Tensor) and m.truth(call.named("force", FALSE)) == NEVER:
        _read_on_host(m, event.receiver, ".numpy", call.site.receiver, call.site)


def _applied(m: Machine, event: Applied) -> None:
    for value, written in event.operands if event.needs_tensors else ():
        for guard, array in cases(m, value, Array):
            scene, given = _blamed(m, m.scene(event.site), array, written)
            m.emit(ArrayGivenAsTensor(scene, guard, array.site, given, event.name, event.site))


def _blamed(m: Machine, scene: Scene, array: Array, written: Site | None) -> tuple[Scene, Site | None]:
    """A function that has other callers is taken to be right for those, so the call that gives it an array is not."""
    function, call = m.frame.function, m.frame.caller
    if not (function and call and written and call.source is written.source and isinstance(call.node, tree.Call)):
        return scene, written
    bound = (
        [each.value for each in reaching(written.source, written.node, ())]
        if isinstance(written.node, tree.Name)
        else []
    )
    parameters = bound_parameters(function.site, call)
    parameter = next((each for each in parameters if each in bound), None)
    is_made_here = array.site.source.scope(array.site.node) is function.syntax
    if not parameter or is_made_here or len(references_in(call.source, function.site)) < 2:
        return scene, written
    given = argument(call.node, parameters.index(parameter) if parameter.kind == "positional" else None, parameter.name)
    return (replace(scene, site=call, callers=scene.callers[:-1]), call.at(given)) if given else (scene, written)


def register(registry: Registry) -> None:
    registry.on(Called, _read_arguments, where=lambda spec: spec.reads_arrays)
    registry.on(Called, _to_numpy, "numpy")
    registry.on(Applied, _applied)
