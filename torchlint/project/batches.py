"""What the programs that use a module do with a batch before they give it to their model."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code


def move_of_every_entry(project: Project) -> Site | None:
    """A loop that takes all the tensors of a mapping to a device, in the checked file or one that imports it."""
    users = (project.checked, *project.few_users(project.checked, ".to(")[0])
    return next((each for source in users for each in _moves(source) if _is_for_every_entry(each)), None)


def _moves(source: Source) -> list[Site]:
    return [Site(source, each) for each in Code.of(source).calls_of("to") if each.arguments]


def _is_for_every_entry(move: Site) -> bool:
    moved, around = move.receiver, move.parent
    match around.node, moved and moved.node:
        case tree.Assign([tree.Subscript(mapping, tree.Name(key)) as entry]), tree.Node() as own:
            is_put_back = move.at(entry).text == move.at(own).text
            return is_put_back and _goes_through(around.parent, move.at(mapping).text, key)
        case tree.Comprehension("dict", _, [tree.Clause(tree.Display(_, [_, tree.Name(value)]), _, [])]), tree.Name(
            name
        ):
            return name == value
    return False


def _goes_through(loop: Site, mapping: str, key: str) -> bool:
    match loop.node:
        case tree.For(tree.Name(name), tree.Call(tree.Attribute(keys, "keys")) | keys):
            return name == key and loop.at(keys).text == mapping
    return False
