"""Recognizes code that is written for several releases, and picks among them by itself.

Here a name's spelling counts, since all that it can cause is silence.
"""

from __future__ import annotations

import math
import re
from itertools import islice, pairwise

from torchlint.flow.events import Analysis, Event, Site
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_of

_ABOUT_RELEASES = re.compile(
    r"version|hasattr|\bdir\(|signature|find_spec|TYPE_CHECKING|legacy|getattr\((torch|F|nn)\b"
    r"|(torch|vision|transformers)_?(\d|v\d|[gl][te]|is_|older|newer)|is_(py)?torch|(?<![a-z])(has|supports?)_",
    re.IGNORECASE,
)
_INCOMPATIBILITY = re.compile(r"\b((Base)?Exception|(Import|ModuleNotFound|Attribute|Type|Runtime|Value)Error)\b")


def is_behind_a_version_check(event: Event, analysis: Analysis) -> bool:
    """It, the import of its name, or a call of the function that it is in."""
    site = event.scene.site
    callers = {each for other in analysis.events_at(site.node, type(event)) for each in other.scene.callers}
    return any(_is_checked(each) for each in (site, *_imports(site), *callers))


def has_a_fallback(event: Event) -> bool:
    """Whether it, or the import of its name, is in a `try` that catches what a wrong release raises."""
    site = event.scene.site
    return event.scene.error_is_expected or any(_is_tried(each) for each in (site, *_imports(site)))


def is_patched(site: Site, function: str) -> bool:
    """Whether the file puts its own function in the library's place."""
    stores = site.source.module.attribute_stores.get(function.rpartition(".")[2], ())
    return any(not store.is_on_self for store in stores)


def _imports(site: Site) -> list[Site]:
    """Those that bind the name with which the expression starts, and provide for several releases."""
    node = site.parent.node if isinstance(site.node, tree.Argument) else site.node
    while isinstance(node, tree.Call | tree.Attribute):
        node = node.func if isinstance(node, tree.Call) else node.value
    if not isinstance(node, tree.Name) or node.id in ("torch", "torchvision", "transformers"):
        return []  # a `try` around these asks whether the library is there at all
    found = (_imports_in(site.source, scope, node.id) for scope in _scopes(site.source, site.node))
    return [each for imports in found for each in imports]


@per_source
def _imports_in(source: Source, scope: tree.Node, name: str) -> list[Site]:
    """One that is in a `try` and one that is behind a check, where there are such."""
    imports = [Site(source, each) for each in bindings_of(source, scope, name) if isinstance(each, tree.Alias)]
    return [*islice(filter(_is_tried, imports), 1), *islice(filter(_is_checked, imports), 1)]


def _scopes(source: Source, node: tree.Node) -> list[tree.Node]:
    return [each for each in source.ancestors(node) if isinstance(each, tree.FunctionDef | tree.Module)]


def _is_tried(site: Site) -> bool:
    return any(
        handler.type is None or _INCOMPATIBILITY.search(site.source.text(handler.type))
        for node in site.source.ancestors(site.node)
        if isinstance(node, tree.Try)
        for handler in node.handlers
    )


def _is_checked(site: Site) -> bool:
    """Whether a question about releases decides if the site is reached."""
    source = site.source
    for child, node in pairwise(source.ancestors(site.node)):
        tests: list[tree.Expr] = []
        match node:
            case tree.If(test) | tree.IfExp(_, test) | tree.BoolOp(test):
                tests = [test]
            case tree.FunctionDef(_, decorators) | tree.ClassDef(_, decorators):
                tests = decorators
        if any(_is_about_releases(source, test) for test in tests if test is not child):
            return True
        if isinstance(child, tree.Stmt) and _end_of_early_exit(source, node) <= child.start:
            return True
    return False


@per_source
def _end_of_early_exit(source: Source, parent: tree.Node) -> float:
    """Of the first statement in it that leaves, depending on the release."""
    exits = (each for each in parent.children() if isinstance(each, tree.If))
    leaving = (each for each in exits if isinstance(each.body[-1], tree.Return | tree.Jump))
    return min((each.end for each in leaving if _is_about_releases(source, each.test)), default=math.inf)


@per_source
def _is_about_releases(source: Source, test: tree.Node) -> bool:
    """The test itself, or what the file assigns to a name or an attribute in it."""
    names = [each.id for each in test.walk() if isinstance(each, tree.Name)]
    return (
        bool(_ABOUT_RELEASES.search(source.text(test)))
        or any(_is_bound_by_release(source, scope, name) for scope in _scopes(source, test) for name in names)
        or any(_is_stored_by_release(source, each.name) for each in test.walk() if isinstance(each, tree.Attribute))
    )


@per_source
def _is_bound_by_release(source: Source, scope: tree.Node, name: str) -> bool:
    nodes = bindings_of(source, scope, name)
    texts = [source.text(each) for each in nodes if isinstance(each, tree.Assign)]
    return any(map(_ABOUT_RELEASES.search, [*texts, *(each.name for each in nodes if isinstance(each, tree.Alias))]))


@per_source
def _is_stored_by_release(source: Source, attribute: str) -> bool:
    stores = source.module.attribute_stores.get(attribute, ())
    return any(_ABOUT_RELEASES.search(source.text(store.value)) for store in stores if store.value)
