"""Puts one dotted name of a library in the place of another, in an expression or an import."""

from __future__ import annotations

import re

from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Splice, replace
from torchlint.flow.events import Site
from torchlint.source import tree


def rename(site: Site, old: str, new: str) -> list[Splice]:
    """Empty where the new name can't be reached."""
    source, node = site
    module, _, member = new.rpartition(".")
    if isinstance(node, tree.Attribute) and old.rpartition(".")[0] == module:
        return [Splice(source, node.end - len(node.name), node.end, member)]
    package, _, rest = new.partition(".")
    is_loaded_with_its_package = package != "collections"
    found = module_name(site, package) if is_loaded_with_its_package else None
    return [*found.splices, replace(site, f"{found.name}.{rest}")] if found else []


def rename_import(site: Site, alias: tree.Alias, new: str) -> list[Splice]:
    """The site is the statement. The file's own name stays, since other files may import that."""
    source, statement = site
    module, _, member = new.rpartition(".")
    text = member if member == alias.bound else f"{member} as {alias.bound}"
    if not isinstance(statement, tree.ImportFrom) or "#" in site.text:
        return []
    if statement.module != module:
        return [replace(site, f"from {module} import {text}")] if len(statement.aliases) == 1 else []
    written = re.search(rf"(?:\bimport|[,(])[\s\\]*({alias.name}(\s+as\s+\w+)?)\s*(?:[,)]|$)", site.text)
    return (
        [Splice(source, statement.start + written.start(1), statement.start + written.end(1), text)] if written else []
    )
