"""What the code that uses a module does with a batch before it gives that to its model."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Site
from torchlint.project.index import Project
from torchlint.project.slicing.backward import slicer_of
from torchlint.project.slicing.calls import functions_called
from torchlint.project.slicing.flows import Flow
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import imported_as
from torchlint.source.uses import nodes_of


def move_of_every_entry(project: Project) -> Site | None:
    """A loop that takes a mapping's tensors to a device, run by the checked file or by one that imports it itself."""
    users = (each for each in project.few_users(project.checked, "import")[0] if _imports_it(project, each))
    slicer_of(project).begin_question()
    reached = (code for source in (project.checked, *users) for code in _with_its_helpers(project, source))
    moves = (code.at(each) for code in reached for each in code.code.calls_of("to") if each.arguments)
    return next(filter(_is_for_every_entry, moves), None)


def _imports_it(project: Project, user: Source) -> bool:
    """The checked file, or the package that offers it."""
    path, resolver = project.checked.path, project.resolver(user)
    for dotted in (imported_as(user, each) for each in nodes_of(user, tree.Alias)):
        name = dotted.lstrip(".")
        modules = (each for each in (name, name.rpartition(".")[0]) if each)
        if any(resolver.locate(user, len(dotted) - len(name), each) in (path, path.parent) for each in modules):
            return True
    return False


def _with_its_helpers(project: Project, source: Source) -> Iterator[Site]:
    """The file, and each function that it calls as in `batch = helper(batch, ...)`."""
    yield Site(source, source.module)
    for statement in nodes_of(source, tree.Assign):
        match statement:
            case tree.Assign([tree.Name(result)], _, tree.Call(_, [tree.Argument(tree.Name(given)), *_]) as call):
                if result == given:
                    yield from filter(None, functions_called(slicer_of(project), Flow(Site(source, call))))


def _is_for_every_entry(move: Site) -> bool:
    moved, around = move.receiver, move.parent
    match around.node, moved and moved.node:
        case tree.Assign([tree.Subscript(mapping, tree.Name(key)) as entry]), tree.Node() as own:
            loop = around.parent.parent if _picks_the_tensors(around.parent) else around.parent
            return move.at(entry).text == move.at(own).text and _goes_through(loop, move.at(mapping).text, key)
        case tree.Comprehension("dict", _, [tree.Clause(tree.Display(_, [_, value]), _, [])]), tree.Name(name):
            return move.at(value).text == name
    return False


def _picks_the_tensors(choice: Site) -> bool:
    match choice.node:
        case tree.If(tree.Call() as test, _, []):
            return choice.at(test).code.refers_to("torch.Tensor", "torch.is_tensor")
    return False


def _goes_through(loop: Site, mapping: str, key: str) -> bool:
    match loop.node:
        case tree.For(tree.Name(name), tree.Call(tree.Attribute(keys, "keys")) | keys):
            return name == key and loop.at(keys).text == mapping
    return False
