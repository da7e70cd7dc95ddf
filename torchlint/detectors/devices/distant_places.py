"""The places that slices show, as the placements that the device rules read."""

from __future__ import annotations

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.values.symbols import Symbol
from torchlint.library.facts.devices import CPU, Place, Placement
from torchlint.library.facts.roles import IS_DEVICE, IS_MODULE_DEVICE
from torchlint.library.facts.unseen_code import names_cuda
from torchlint.library.tensor.conversions import MOVES
from torchlint.project.devices import is_only_exported, uses_an_accelerator
from torchlint.project.index import Project
from torchlint.project.placement.data import Whereabouts, locate
from torchlint.project.placement.holders import is_left_to_its_holder
from torchlint.project.placement.models import Models
from torchlint.project.placement.moves import changes_to
from torchlint.project.slicing.backward import Slicer, slicer_of
from torchlint.project.slicing.definitions import reaching
from torchlint.project.slicing.flows import Flow, Part, access_path, outermost_access
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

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


def off_the_cpu(project: Project, operation: Site, operand: Flow, beside: Flow | None = None) -> Placement | None:
    """Where an operand is, if some caller has it on a device. That must be a caller of the origin `beside` too."""
    slicer = slicer_of(project)
    tests = [each for each in operation.tests if not _asks_for_a_type(each)]
    if any(map(_is_about_devices, operation.tests)):
        return None
    found = locate(slicer, operand)
    may_pick_the_cpu = (
        found.on_the_cpu
        or found.batches
        or _inputs_of(*operand.site) & {each for test in tests for each in _inputs_of(test.source, test.node)}
    )
    if tests and may_pick_the_cpu:  # the branch may be just the one for data on the CPU
        return None
    for origin in found.off_the_cpu([*found.on_a_device, *found.with_a_module]):
        if beside and origin.parts_from(beside):
            continue
        if may_go_together(origin, operation):
            continue
        if origin in found.on_a_device:
            if not all(stays_on_a_device(slicer, each) for each in found.models) or _is_run_on_the_cpu(slicer, found):
                return None
            return on_a_device(origin, "this puts it on a device")
        if is_left_to_its_holder(slicer, origin) and project.fact(_may_move_its_modules):
            return on_a_device(origin, "whoever holds this module decides where this is", is_the_modules=True)
    return None


def stays_on_a_device(slicer: Slicer, models: Models) -> bool:
    """Whether no other instance may be meant, and nothing takes a moved model, or its data, anywhere else."""
    if any(
        move.parts_from(each) and not move.is_independent_of(each) for move in models.moves for each in models.unmoved
    ):
        return False
    return not models.moves or all(
        each.site.method in MOVES and locate(slicer, each).on_a_device for each in changes_to(slicer, models)
    )


def _is_run_on_the_cpu(slicer: Slicer, found: Whereabouts) -> bool:
    """A model that is given data from the CPU is believed to be there, or else fails sooner."""
    places = (locate(slicer, each) for each in found.inputs)
    return any(each.left_on_the_cpu([*each.batches, *each.made]) for each in places)


def may_go_together(move: Flow, operation: Site) -> bool:
    """Whether one condition may decide both on a move and on the way to an operation, which a slice can't see."""
    way = (operation, *(call for _, call in move.crossings()))
    others = [test for each in way for test in each.tests if _is_a_choice(test)]
    steps = (each.site for each in move.route() if not isinstance(each.node, tree.Module))
    own = {test.node for each in steps for test in each.tests if _is_a_choice(test)}
    is_a_branch_of_its_own = bool(own - {each.node for each in others})
    shared = {each.node for each in move.site.tests}
    return any(_is_about_devices(each) for each in others if each.node not in shared) or bool(
        others and is_a_branch_of_its_own
    )


def _is_a_choice(test: Code) -> bool:
    return not _asks_for_a_type(test) and "__name__" not in test.variables()


def _is_about_devices(test: Code) -> bool:
    return test.accesses("is_cuda", "device") or names_cuda(test)


def _may_move_its_modules(project: Project) -> bool:
    return uses_an_accelerator(project) and not is_only_exported(project)


def _inputs_of(source: Source, expression: tree.Node) -> set[tuple[tree.Node, Part]]:
    """The parameters, and their parts, that it is computed from within its function."""
    found: set[tuple[tree.Node, Part]] = set()
    for node in (pending := [expression]):
        for name in (each for each in node.walk() if isinstance(each, tree.Name)):
            part = access_path(outermost_access(source, name))[1]
            for value in (each.value for each in reaching(source, name, ())):
                if isinstance(value, tree.Parameter):
                    found.add((value, part))
                elif isinstance(value, tree.Expr) and value not in pending:
                    pending.append(value)
    return found


def _asks_for_a_type(test: Code) -> bool:
    return isinstance(test.node, tree.Call) and test.refers_to("builtins.isinstance", "torch.is_tensor")
