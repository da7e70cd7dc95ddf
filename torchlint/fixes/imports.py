"""The name under which a fix can use a module, and the import that it may have to add."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.fixes.patch import Splice, indentation
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.uses import bindings


class ModuleName(NamedTuple):
    name: str
    splices: list[Splice]


def module_name(site: Site, module: str) -> ModuleName | None:
    """None if the module's own name means something else at this place."""
    source = site.source
    ancestors = source.ancestors(site.node)
    scopes = [each for each in ancestors if isinstance(each, tree.FunctionDef | tree.Module)]
    bound = [(name, node) for scope in scopes for name, node in bindings(scope)]

    def is_only_this_module(name: str) -> bool:
        return all(_imports(node, module) for other, node in bound if other == name)

    for name, node in bound:
        if isinstance(node, tree.Alias) and _imports(node, module) and is_only_this_module(name):
            statement = source.parents[node]
            if statement.end <= site.node.start and source.parents[statement] in ancestors:
                return ModuleName(name, [])
    splice = _new_import(site, module) if is_only_this_module(module) else None
    return ModuleName(module, [splice]) if splice else None


def _imports(node: tree.Node, module: str) -> bool:
    if not isinstance(node, tree.Alias) or node.is_member:
        return False
    return node.name == module if node.asname else node.bound == module


def _new_import(site: Site, module: str) -> Splice | None:
    """Before the first import of the script or cell, else before the top-level statement that needs it."""
    source, document = site.source, site.source.document
    cell, user = document.cell_at(site.node.start), source.ancestors(site.node)[-2]
    imports = (
        each
        for each in source.module.body
        if cell.start <= each.start < user.start
        and (isinstance(each, tree.Import) or (isinstance(each, tree.ImportFrom) and each.module != "__future__"))
    )
    before = next(imports, user)
    indent = indentation(site.at(before))
    if indent is None:
        return None
    start = document.line_start(before.start)
    return Splice(source, start, start, f"{indent}import {module}\n")
