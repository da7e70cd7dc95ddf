"""A slice knows no conditions. These say where one may keep its two ends from ever meeting."""

from __future__ import annotations

from itertools import pairwise

from torchlint.flow.events import Site
from torchlint.library.facts.unseen_code import names_cuda
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Slicer
from torchlint.project.slicing.definitions import reaching
from torchlint.project.slicing.flows import Flow, Part, access_path, outermost_access
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, dotted_names


def is_about_devices(test: Code) -> bool:
    return test.accesses("is_cuda", "device") or names_cuda(test)


def choices_around(site: Site) -> list[Code]:
    """The tests that decide whether it runs, apart from those for a type or for being the main module."""
    return [each for each in site.tests if not _asks_for_a_type(each) and "__name__" not in each.variables()]


def depends_on_its_data(operation: Site, operand: Site) -> bool:
    return any(_inputs_of(each.source, each.node) & _inputs_of(*operand) for each in choices_around(operation))


def may_go_together(slicer: Slicer, move: Flow, operation: Site) -> bool:
    """Whether one setting may decide both on a move and on the way to an operation, or a call switches the move off."""
    if move.calls and is_switched_off(slicer, move):
        return True
    way = (operation, *(call for _, call in move.crossings()))
    others = {each for site in way for each in choices_around(site)}
    steps = (each.site for each in move.route() if not isinstance(each.node, tree.Module))
    own = {each for site in steps for each in choices_around(site)} - others
    if any(map(is_about_devices, others.difference(move.site.tests))):
        return True
    if not others:
        return False
    second = _settings(slicer, others)
    if move.crossings() and any(isinstance(getattr(site.node, "value", 0), bool) for site, _ in second or ()):
        return True  # each caller picks its own branch
    if not own:
        return False
    first = _settings(slicer, own)
    return first is None or second is None or not first.isdisjoint(second)


def is_switched_off(slicer: Slicer, step: Flow) -> bool:
    """Whether it stands under `if flag`, and every call gives its function a false constant for that parameter."""
    source = step.source
    for child, parent in pairwise(source.ancestors(step.node)):
        match parent:
            case tree.If(tree.Name() as flag, body) if child in body and _is_an_argument(step.site.at(flag)):
                values = [each.flow.node for each in slicer.origins(step.at(flag, ()))]
                if all(isinstance(each, tree.Constant) and not each.value for each in values):
                    return True
    return False


def _is_an_argument(name: Site) -> bool:
    """Not of a constructor, whose options are there for users to set."""
    assert isinstance(name.node, tree.Name)
    bound = [each.value for each in reaching(name.source, name.node, ())]
    function = getattr(name.source.scope(name.node), "name", None)
    return len(bound) == 1 and type(bound[0]) is tree.Parameter and function != "__init__"


def _settings(slicer: Slicer, tests: set[Code]) -> set[tuple[Site, Part]] | None:
    """Where the values come from that they read. None if one is an attribute that can't be followed."""
    found = set()
    for source, test, _ in sorted(tests, key=lambda each: (each.source.path, each.node.start)):
        names = (each for each in test.walk() if isinstance(each, tree.Name) and not dotted_names(source, each))
        for flow, _ in (
            each for name in names for each in slicer.origins(Flow(Site(source, outermost_access(source, name))))
        ):
            if isinstance(flow.node, tree.Parameter) and members.class_of_self(flow.site):
                return None
            found.add((flow.site, flow.part))
    return found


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
