"""Puts one dotted name of a library in the place of another, in an expression or an import."""

from __future__ import annotations

from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Splice, replace
from torchlint.flow.events import Site
from torchlint.source import tree


def rename(site: Site, old: str, new: str) -> list[Splice]:
    """Empty where the new name can't be reached."""
    source, node = site
    module, _, member = new.rpartition(".")
    is_beside_it = old.rpartition(".")[0] == module
    if isinstance(node, tree.Alias):
        return _rename_import(site, node, module, member, is_beside_it)
    if isinstance(node, tree.Attribute) and is_beside_it:
        return [Splice(source, node.end - len(node.name), node.end, member)]
    package, _, rest = new.partition(".")
    is_loaded_with_its_package = package != "collections"
    found = module_name(site, package) if is_loaded_with_its_package else None
    return [*found.splices, replace(site, f"{found.name}.{rest}")] if found else []


def _rename_import(site: Site, alias: tree.Alias, module: str, member: str, is_beside_it: bool) -> list[Splice]:
    """The file's own name for it stays, since other files may import that."""
    statement = site.parent
    text = member if member == alias.bound else f"{member} as {alias.bound}"
    if not isinstance(statement.node, tree.ImportFrom):
        return []
    if is_beside_it:
        return [replace(site, text)]
    is_alone = len(statement.node.aliases) == 1 and "#" not in statement.text
    return [replace(statement, f"from {module} import {text}")] if is_alone else []
