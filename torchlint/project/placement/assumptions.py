"""What the project's own callers say against the device that a function's data was only assumed to be on."""

from __future__ import annotations

from torchlint.flow.events import Scene, Site
from torchlint.library.core.specs import spec_of
from torchlint.project.callers import is_unused, nearest_references
from torchlint.project.index import Project
from torchlint.project.placement.conditions import is_switched_off
from torchlint.project.placement.data import locate
from torchlint.project.placement.loaders import dataset_around
from torchlint.project.placement.models import is_a_move
from torchlint.project.slicing.backward import Slicer, local_slicer_of, slicer_of
from torchlint.project.slicing.calls import arguments_for, call_sites
from torchlint.project.slicing.flows import Flow, argument
from torchlint.project.slicing.forward import uses
from torchlint.source import tree


def callers_rule_it_out(project: Project, scene: Scene) -> bool:
    """Nobody calls its entry point, nobody takes its branch, or it is a step of a dataset's pipeline."""
    entry, slicer = (*scene.callers, scene.site)[0].at(scene.entry), slicer_of(project)
    if not isinstance(entry.node, tree.FunctionDef):
        return False
    slicer.begin_question()
    is_ruled_out = (
        is_unused(project, entry)
        or is_switched_off(slicer, Flow(scene.site, (), scene.callers))
        or (isinstance(entry.parent.node, tree.ClassDef) and _only_prepares_samples(slicer, entry.parent))
    )
    return is_ruled_out and slicer.has_steps


def is_a_default_nobody_takes(project: Project, value: Site) -> bool:
    parameter, slicer = value.parent, slicer_of(project)
    if not isinstance(parameter.node, tree.Parameter):
        return False
    slicer.begin_question()
    return all(each.site != value for each in arguments_for(slicer, Flow(parameter))) and bool(
        call_sites(slicer, parameter.parent)
    )


def is_loaded_from_a_device(project: Project, part: Site) -> bool:
    """Whether a batch may come from a dataset that is given tensors from a device."""
    slicer = slicer_of(project)
    slicer.begin_question()
    loaders = (flow for flow, name in slicer.origins(Flow(part)) if name and spec_of(name).makes == "batches")
    given = ((each, argument(each.node, 0, "dataset")) for each in loaders if isinstance(each.node, tree.Call))
    datasets = (flow for loader, each in given if each for flow, _ in slicer.origins(loader.at(each, ())))
    held = (dataset.at(each.value, ()) for dataset in datasets for each in getattr(dataset.node, "arguments", ()))
    return any(found.on_a_device or found.may_have_moved for found in (locate(slicer, each) for each in held))


def is_moved_afterwards(project: Project, operation: Site, operand: Site | None) -> bool:
    """Code that takes a result to a device believes that an operand, such as lengths, is on the CPU.

    A move to that operand's own device says the opposite.
    """
    own = operand.code.variables() if operand else set()
    slicer = local_slicer_of(project)
    slicer.begin_question()
    results = (each for each in uses(slicer, Flow(operation), _computed_from) if isinstance(each, Flow))
    calls = (each.at(each.site.parent.parent.node) for each in results if type(each.site.parent.node) is tree.Attribute)
    moves = (each for each in calls if each.site.method in ("to", "cuda") and is_a_move(slicer, each))
    return any(
        not any(own & move.site.at(each).code.variables() for each in getattr(move.node, "arguments", ()))
        for move in moves
    )


def _computed_from(result: Flow) -> list[Flow]:
    parent = result.site.parent
    match parent.node:
        case tree.Attribute() if type(parent.parent.node) is tree.Call:
            return [result.at(parent.parent.node)]
        case tree.Subscript(value) if value is result.node:
            return [result.at(parent.node)]
    return [result.at(parent.node)] if isinstance(parent.node, tree.Unary | tree.Binary) else []


def _only_prepares_samples(slicer: Slicer, cls: Site) -> bool:
    """Whether each of its instances is made by a dataset, or goes into a chain of torchvision's transforms."""
    mentions, is_all = nearest_references(slicer.project, cls)
    made = [each.parent for each in mentions if getattr(each.parent.node, "func", None) is each.node]
    return (
        is_all
        and bool(made)
        and all(dataset_around(slicer, each) or _reaches_a_transform(slicer, each) for each in made)
    )


def _reaches_a_transform(slicer: Slicer, made: Site) -> bool:
    reached = (each for each in uses(slicer, Flow(made), lambda _: []) if isinstance(each, Flow) and each.part)
    calls = (
        each.at(each.site.parent.parent.node, ()) for each in reached if type(each.site.parent.node) is tree.Argument
    )
    names = (name for each in calls if isinstance(each.node, tree.Call) for _, name in slicer.callees(each))
    return any(name and spec_of(name).model == "transform" for name in names)
