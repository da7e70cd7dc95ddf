"""The name under which a fix can use a module, and the import that it may have to add."""

from __future__ import annotations

import sys
from typing import NamedTuple

from torchlint.fixes.patch import Splice, indentation
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings, bindings_of, names_in

_BUILT_ON_TORCH = {"torchvision", "transformers", "accelerate", "peft", "trl"}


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

    def owner(name: str) -> tree.Node:
        """An import anywhere in a function makes the name local to all of it."""
        return next((scope for scope in scopes if bindings_of(source, scope, name)), source.module)

    for scope in scopes:
        for alias in _aliases(source, scope, module):
            is_in_force = _has_run_before(site, source.statement(alias)) and owner(alias.bound) is scope
            if is_in_force and is_only_this_module(alias.bound):
                return ModuleName(alias.bound, [])
    splice = _new_import(site, module) if is_only_this_module(module) and owner(module) is source.module else None
    return ModuleName(module, [splice]) if splice else None


def _has_run_before(site: Site, statement: tree.Stmt) -> bool:
    source, ancestors = site.source, site.source.ancestors(site.node)
    if statement.end > site.node.start or source.parents[statement] not in ancestors:
        return False
    inner = ancestors[ancestors.index(source.parents[statement]) - 1]
    return isinstance(inner, tree.Stmt) and source.block(inner) is source.block(statement)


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
    """Beside an import that loads the package anyway: any earlier, it might miss a setting of the environment."""
    source, document = site.source, site.source.document
    cell, ancestors = document.cell_at(site.node.start), source.ancestors(site.node)
    may_be_local = not names_in(source, source.module, module)  # else it would hide the global from a function
    imports = [
        each
        for parent in (reversed(ancestors) if may_be_local else [source.module])
        for each in _imports_in(source, parent)
        if cell.start <= each.start and _has_run_before(site, each)
    ]
    if module in sys.stdlib_module_names:
        suitable = [each for each in imports if each in _imports_in(source, source.module)]
    else:
        suitable = [each for wanted in ({module}, _BUILT_ON_TORCH) for each in imports if _packages(each) & wanted]
    before = next(iter(suitable), ancestors[-2])
    indent = indentation(site.at(before))
    if indent is None:
        return None
    start = document.line_start(before.start)
    return Splice(source, start, start, f"{indent}import {module}\n")


@per_source
def _imports_in(source: Source, parent: tree.Node) -> list[tree.Import | tree.ImportFrom]:
    statements = (each for each in parent.children() if isinstance(each, tree.Import | tree.ImportFrom))
    return [each for each in statements if _packages(each) != {"__future__"}]


def _packages(statement: tree.Import | tree.ImportFrom) -> set[str]:
    loaded = [statement.module] if isinstance(statement, tree.ImportFrom) else [each.name for each in statement.aliases]
    return {each.partition(".")[0] for each in loaded}
