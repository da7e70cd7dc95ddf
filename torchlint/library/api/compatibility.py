"""Recognizes code that is written for several releases, and picks among them by itself.

Here a name's spelling counts, since all that it can cause is silence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from torchlint.flow.events import Analysis, Event, Site
from torchlint.source import tree
from torchlint.source.uses import bindings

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
    """Those that bind the name with which the expression starts."""
    node = site.parent.node if isinstance(site.node, tree.Argument) else site.node
    while isinstance(node, tree.Call | tree.Attribute):
        node = node.func if isinstance(node, tree.Call) else node.value
    if not isinstance(node, tree.Name) or node.id in ("torch", "torchvision", "transformers"):
        return []  # a `try` around these asks whether the library is there at all
    return [site.at(each) for each in _bindings_of(site, node.id) if isinstance(each, tree.Alias)]


def _bindings_of(site: Site, name: str) -> list[tree.Node]:
    scopes = (each for each in site.source.ancestors(site.node) if isinstance(each, tree.FunctionDef | tree.Module))
    return [node for scope in scopes for bound, node in bindings(scope) if bound == name]


def _is_tried(site: Site) -> bool:
    return any(
        handler.type is None or _INCOMPATIBILITY.search(site.source.text(handler.type))
        for node in site.source.ancestors(site.node)
        if isinstance(node, tree.Try)
        for handler in node.handlers
    )


def _is_checked(site: Site) -> bool:
    return any(_is_about_releases(site.at(test)) for test in _conditions(site))


def _conditions(site: Site) -> Iterator[tree.Expr]:
    """All that decides whether the site is reached."""
    chain = site.source.ancestors(site.node)
    for child, node in pairwise(chain):
        match node:
            case tree.If(test) | tree.IfExp(_, test) | tree.BoolOp(test) if test is not child:
                yield test
            case tree.FunctionDef(_, decorators) | tree.ClassDef(_, decorators):
                yield from (each for each in decorators if each is not child)
        for earlier in node.children() if isinstance(child, tree.Stmt) else ():
            match earlier:
                case tree.If(test, [*_, tree.Return() | tree.Jump()]) if earlier.end <= child.start:
                    yield test


def _is_about_releases(test: Site) -> bool:
    """The test itself, or what the file assigns to a name or an attribute in it."""
    texts = [test.text]
    for node in test.node.walk():
        if isinstance(node, tree.Name):
            assignments = (each for each in _bindings_of(test, node.id) if isinstance(each, tree.Assign))
            texts += map(test.source.text, assignments)
            texts += (each.name for each in _bindings_of(test, node.id) if isinstance(each, tree.Alias))
        elif isinstance(node, tree.Attribute):
            stores = test.source.module.attribute_stores.get(node.name, ())
            texts += (test.source.text(store.value) for store in stores if store.value)
    return any(_ABOUT_RELEASES.search(text) for text in texts)
