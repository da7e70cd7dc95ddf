"""The places that slices show, as the placements that the device rules read."""

from __future__ import annotations

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.values.symbols import Symbol
from torchlint.library.facts.devices import CPU, Place, Placement
from torchlint.library.facts.roles import IS_DEVICE, IS_MODULE_DEVICE
from torchlint.library.tensor.conversions import MOVES
from torchlint.project.devices import is_only_exported, uses_an_accelerator
from torchlint.project.index import Project
from torchlint.project.placement.conditions import (
    choices_around,
    depends_on_its_data,
    is_about_devices,
    may_go_together,
)
from torchlint.project.placement.data import Whereabouts, locate
from torchlint.project.placement.holders import is_left_to_its_holder
from torchlint.project.placement.models import Models
from torchlint.project.placement.moves import changes_to
from torchlint.project.slicing.backward import Slicer, slicer_of
from torchlint.project.slicing.flows import Flow
from torchlint.source import tree

_MAX_CROSSINGS = 3


def on_a_device(origin: Flow, message: str, is_the_modules: bool = False) -> Placement:
    device = Symbol()
    IS_DEVICE.learn(device)
    IS_MODULE_DEVICE.learn(device, is_the_modules)
    return Placement(Place("symbolic", None, device), _trace(origin, message))


def on_the_cpu(origin: Flow, message: str) -> Placement:
    return Placement(CPU, _trace(origin, message))


def _trace(origin: Flow, message: str) -> Trace:
    calls = [call for _, call in origin.crossings()][-_MAX_CROSSINGS:]
    return Note(origin.site, message), *(Note(each, "it is passed on here") for each in calls)


def off_the_cpu(
    project: Project, operation: Site, operand: Flow, beside: Flow | None = None, is_computed_with: bool = False
) -> Placement | None:
    """Where an operand is, if some caller has it on a device. That must be a caller of the origin `beside` too.

    What a module `is_computed_with` is taken to be with it. What it only reads, such as lengths, may not be.
    """
    slicer = slicer_of(project)
    if any(map(is_about_devices, operation.tests)):
        return None
    found = locate(slicer, operand)
    has_the_cpu_too = bool(found.on_the_cpu or found.batches)
    if (has_the_cpu_too and choices_around(operation)) or depends_on_its_data(operation, operand.site):
        return None  # the branch may be just the one for data on the CPU
    held = [*found.with_a_module, *(found.likely_with_a_module if is_computed_with else ())]
    for origin in found.off_the_cpu([*found.on_a_device, *filter(_is_a_tensor, held)]):
        if beside and origin.parts_from(beside):
            continue
        if may_go_together(slicer, origin, operation):
            continue
        if origin in found.on_a_device:
            if not all(stays_on_a_device(slicer, each) for each in found.models) or _is_run_on_the_cpu(slicer, found):
                return None
            return on_a_device(origin, "this puts it on a device")
        if is_left_to_its_holder(slicer, origin) and project.fact(_may_move_its_modules):
            return on_a_device(origin, "whoever holds this module decides where this is", is_the_modules=True)
    return None


def _is_a_tensor(origin: Flow) -> bool:
    """A dict's entry on which no method is called may be a number."""
    is_an_entry = any(isinstance(each, str) for each in origin.part)
    is_read = any(
        isinstance(each.site.parent.node, tree.Attribute)
        for each in origin.route()
        if each.site.node is not each.source.module
    )
    return not is_an_entry or is_read


def stays_on_a_device(slicer: Slicer, models: Models) -> bool:
    """Whether no other instance may be meant, and nothing takes a moved model, or its data, anywhere else."""
    made = [each for each in models.unmoved if isinstance(each.node, tree.Call)]
    if any(move.parts_from(each) and not move.is_independent_of(each) for move in models.moves for each in made):
        return False
    return not models.moves or all(
        each.site.method in MOVES and locate(slicer, each).on_a_device for each in changes_to(slicer, models)
    )


def _is_run_on_the_cpu(slicer: Slicer, found: Whereabouts) -> bool:
    """A model that is given data from the CPU is believed to be there, or else fails sooner."""
    places = (locate(slicer, each) for each in found.inputs)
    return any(each.left_on_the_cpu([*each.batches, *each.made]) for each in places)


def _may_move_its_modules(project: Project) -> bool:
    return uses_an_accelerator(project) and not is_only_exported(project)
