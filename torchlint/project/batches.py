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
    match move.parent.node, move.parent.parent.node, move.receiver and move.receiver.node:
        case tree.Assign([tree.Subscript(_, tree.Name(key)) as entry]), tree.For(
            tree.Name(each)
        ), tree.Subscript() as own:
            return key == each and move.at(entry).text == move.at(own).text
        case tree.Comprehension("dict", _, [tree.Clause(tree.Display(_, [_, tree.Name(each)]), _, [])]), _, tree.Name(
            own
        ):
            return own == each
    return False
