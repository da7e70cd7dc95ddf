"""The name under which a fix can use a module, and the import that it may have to add."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.fixes.patch import Splice, indentation
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.document import Cell
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings, bindings_of


class ModuleName(NamedTuple):
    name: str
    splices: list[Splice]


def module_name(site: Site, module: str) -> ModuleName | None:
    """None if the module's own name means something else at this place."""
    source = site.source
    ancestors = source.ancestors(site.node)
    scopes = [each for each in ancestors if isinstance(each, tree.FunctionDef | tree.Module)]

    def is_only_this_module(name: str) -> bool:
        return all(_is_always_the_module(source, scope, name, module) for scope in scopes)

    for alias in (alias for scope in scopes for alias in _aliases(source, scope, module)):
        statement = source.parents[alias]
        is_in_force = statement.end <= site.node.start and source.parents[statement] in ancestors
        if is_in_force and is_only_this_module(alias.bound):
            return ModuleName(alias.bound, [])
    splice = _new_import(site, module) if is_only_this_module(module) else None
    return ModuleName(module, [splice]) if splice else None


@per_source
def _aliases(source: Source, scope: tree.Node, module: str) -> list[tree.Alias]:
    return [node for _, node in bindings(scope) if isinstance(node, tree.Alias) and _imports(node, module)]


@per_source
def _is_always_the_module(source: Source, scope: tree.Node, name: str, module: str) -> bool:
    return all(_imports(node, module) for node in bindings_of(source, scope, name))


def _imports(node: tree.Node, module: str) -> bool:
    if not isinstance(node, tree.Alias) or node.is_member:
        return False
    return node.name == module if node.asname else node.bound == module


def _new_import(site: Site, module: str) -> Splice | None:
    """Before the first import of the script or cell, else before the top-level statement that needs it."""
    source, document = site.source, site.source.document
    cell, user = document.cell_at(site.node.start), source.ancestors(site.node)[-2]
    first = _first_imports(source).get(cell)
    before = first if first and first.start < user.start else user
    indent = indentation(site.at(before))
    if indent is None:
        return None
    start = document.line_start(before.start)
    return Splice(source, start, start, f"{indent}import {module}\n")


@per_source
def _first_imports(source: Source) -> dict[Cell, tree.Stmt]:
    return {
        source.document.cell_at(each.start): each
        for each in reversed(source.module.body)
        if isinstance(each, tree.Import) or (isinstance(each, tree.ImportFrom) and each.module != "__future__")
    }
