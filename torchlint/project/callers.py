"""Where the project refers to one of its functions or classes, found from the syntax."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchlint.flow.events import Scene, Site
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import may_be_of_class, visible_bindings
from torchlint.source.uses import attributes_named, names_in, nodes_of


def references_in(source: Source, function: Site) -> list[Site]:
    """What may stand for the function in one file: its name, or for a method an attribute of that name."""
    node, is_own_file = function.node, source is function.source
    assert isinstance(node, tree.FunctionDef | tree.ClassDef)
    owner = function.source.scope(node)
    found: list[tree.Node] = []
    if isinstance(owner, tree.ClassDef):
        named = attributes_named(source, node.name)
        found += [each for each in named if not is_own_file or may_be_of_class(source, each.value, owner)]
    elif is_own_file:
        found += [each for each in names_in(source, source.module, node.name) if node in visible_bindings(source, each)]
    elif isinstance(owner, tree.Module):
        names = names_in(source, source.module, node.name)
        found += [each for each in names if all(type(b) is tree.Alias for b in visible_bindings(source, each))]
        found += attributes_named(source, node.name)
    return [Site(source, each) for each in found]


def nearest_references(project: Project, function: Site) -> tuple[list[Site], bool]:
    """As many of those as are quick to find, and whether that is all of them."""
    assert isinstance(function.node, tree.FunctionDef | tree.ClassDef)
    is_local = isinstance(function.source.scope(function.node), tree.FunctionDef)
    users, is_all = ([], True) if is_local else project.few_users(function.source, function.node.name)
    return [each for source in (function.source, *users) for each in references_in(source, function)], is_all


def covers_every_use(project: Project, own: Scene, followed: Sequence[Scene]) -> bool:
    """Whether the function that `own` starts in is used, and only by the calls that led to these other scenes."""
    called = {getattr(call.node, "func", None) for each in followed for call in each.callers}
    if not called or not isinstance(own.entry, tree.FunctionDef):
        return False
    uses = list(references(project, Site(project.checked, own.entry)))
    return bool(uses) and all(each.node in called for each in uses)


def is_unused(project: Project, function: Site) -> bool:
    """Whether the project imports its module, and yet neither calls, exports nor registers this plain function."""
    source, node = function
    assert isinstance(node, tree.FunctionDef)
    if node.decorators or source.scope(node) is not source.module or source.document.text.count(node.name) > 1:
        return False
    if any(references(project, function)) or not any(project.users(source, source.path.stem)):
        return False
    return not any(_may_export(each, source, node.name) for each in project.users(source, source.path.stem))


def _may_export(user: Source, source: Source, name: str) -> bool:
    """A package offers what it imports: the function, all of its module's names, or that module."""
    imported = {part for each in nodes_of(user, tree.Alias) for part in each.name.split(".")}
    starred = (each.module or "" for each in nodes_of(user, tree.ImportFrom) if not each.aliases)
    whole = imported | {each.rpartition(".")[2] for each in starred}
    return name in imported or (user.path.name == "__init__.py" and source.path.stem in whole)


def methods_named(project: Project, name: str) -> list[Site]:
    """Of any class in the project."""
    return project.fact(_methods_named, name)


def _methods_named(project: Project, name: str) -> list[Site]:
    return [
        Site(source, each)
        for source in project.holding(f"def {name}")
        for each in nodes_of(source, tree.FunctionDef)
        if each.name == name and isinstance(source.parents[each], tree.ClassDef)
    ]


def references(project: Project, function: Site) -> Iterator[Site]:
    """Those in its own file, and then those in the files that may import it."""
    assert isinstance(function.node, tree.FunctionDef | tree.ClassDef)
    yield from references_in(function.source, function)
    for user in project.users(function.source, function.node.name):
        yield from references_in(user, function)
