"""Recognizes code that is written for several releases, and picks among them by itself."""

from __future__ import annotations

import math
import re
from functools import partial
from itertools import islice, pairwise

from torchlint.flow.events import Analysis, Event, Site
from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.specs import installed_packages
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import dotted_names, imported_as, visible_bindings
from torchlint.source.uses import attributes_named, bindings_of

_MAX_INDIRECTIONS = 4
# In the dotted name of what a library or Python offers, such as `importlib.metadata.version`.
_ABOUT_RELEASES = re.compile(
    r"(?<![a-z])version|Version|VERSION|builtins\.(hasattr|dir)$|inspect\.signature|find_spec|TYPE_CHECKING|is_(py)?torch"
    r"|inspect\.getfullargspec|dataclasses\.fields|\.(__dataclass_fields__|__annotations__|co_varnames)$"
    r"|(?i:(torch|vision|transformers)_?(\d|v\d|[gl][te]|is_|older|newer))|^(torch|transformers)\..*(?<![a-z])(has|supports?)_"
)
_INCOMPATIBILITY = re.compile(r"\b((Base)?Exception|(Import|ModuleNotFound|Attribute|Type|Runtime|Value)Error)\b")


def is_behind_a_version_check(event: Event, analysis: Analysis) -> bool:
    """It, the import of its name, or a call of the function that it is in."""
    site = event.scene.site
    callers = {each for other in analysis.events_at(site.node, type(event)) for each in other.scene.callers}
    return any(_is_checked(analysis.resolver, each) for each in (site, *_imports(site, analysis.resolver), *callers))


def has_a_fallback(event: Event, analysis: Analysis) -> bool:
    """Whether it, or the import of its name, is in a `try` that catches what a wrong release raises."""
    site = event.scene.site
    return event.scene.error_is_expected or any(_is_tried(each) for each in (site, *_imports(site, analysis.resolver)))


def is_patched(site: Site, function: str) -> bool:
    """Whether the file puts its own function in the library's place."""
    source, name = site.source, function.rpartition(".")[2]
    return name in source.module.attribute_stores and _is_assigned_on_an_import(source, name)


@per_source
def _is_assigned_on_an_import(source: Source, name: str) -> bool:
    targets = (each for each in attributes_named(source, name) if each in getattr(source.parents[each], "targets", ()))
    return any(dotted_names(source, each) for each in targets)


def _imports(site: Site, resolver: Resolver) -> list[Site]:
    """Those that bind the name with which the expression starts, and provide for several releases."""
    node = site.parent.node if isinstance(site.node, tree.Argument) else site.node
    while isinstance(node, tree.Call | tree.Attribute):
        node = node.func if isinstance(node, tree.Call) else node.value
    if not isinstance(node, tree.Name) or {"torch", "torchvision", "transformers"} & set(
        dotted_names(site.source, node)
    ):
        return []  # a `try` around these asks whether the library is there at all
    found = (_imports_in(site.source, scope, node.id, resolver) for scope in _scopes(site.source, site.node))
    return [each for imports in found for each in imports]


@per_source
def _imports_in(source: Source, scope: tree.Node, name: str, resolver: Resolver) -> list[Site]:
    """One that is in a `try` and one that is behind a check, where there are such."""
    imports = [Site(source, each) for each in bindings_of(source, scope, name) if isinstance(each, tree.Alias)]
    return [*islice(filter(_is_tried, imports), 1), *islice(filter(partial(_is_checked, resolver), imports), 1)]


def _scopes(source: Source, node: tree.Node) -> list[tree.Node]:
    return [each for each in source.ancestors(node) if isinstance(each, tree.FunctionDef | tree.Module)]


def _is_tried(site: Site) -> bool:
    return any(
        handler.type is None or _INCOMPATIBILITY.search(site.source.text(handler.type))
        for node in site.source.ancestors(site.node)
        if isinstance(node, tree.Try)
        for handler in node.handlers
    )


def _is_checked(resolver: Resolver, site: Site, depth: int = _MAX_INDIRECTIONS) -> bool:
    """Whether a question about releases decides if the site is reached."""
    source = site.source
    for child, node in pairwise(source.ancestors(site.node)):
        tests: list[tree.Expr] = []
        match node:
            case tree.If(test) | tree.IfExp(_, test) | tree.BoolOp(test):
                tests = [test]
            case tree.FunctionDef(_, decorators) | tree.ClassDef(_, decorators):
                tests = decorators
        if any(_is_about_releases(source, test, resolver, depth) for test in tests if test is not child):
            return True
        if isinstance(child, tree.Stmt) and _end_of_early_exit(source, node, resolver, depth) <= child.start:
            return True
    return False


@per_source
def _end_of_early_exit(source: Source, parent: tree.Node, resolver: Resolver, depth: int) -> float:
    """Of the first statement in it that leaves, depending on the release."""
    exits = (each for each in parent.children() if isinstance(each, tree.If))
    leaving = (each for each in exits if isinstance(each.body[-1], tree.Return | tree.Jump))
    return min(
        (each.end for each in leaving if _is_about_releases(source, each.test, resolver, depth)), default=math.inf
    )


@per_source
def _is_about_releases(source: Source, code: tree.Node, resolver: Resolver, depth: int) -> bool:
    """Whether it asks a library about its release or its features, by itself or through what the project defines."""
    definitions: list[Site] = []
    for node in code.walk():
        if isinstance(node, tree.Attribute):
            stores = source.module.attribute_stores.get(node.name, ())
            definitions += (Site(source, store.value) for store in stores if store.value)
        elif isinstance(node, tree.Name):
            definitions += (Site(source, each) for each in visible_bindings(source, node))
        for name in [imported_as(source, node)] if isinstance(node, tree.Alias) else dotted_names(source, node):
            found = [Site(other, binding) for other, binding, _ in resolver.definitions(source, name)]
            if not found and (_ABOUT_RELEASES.search(name) or _is_looked_up_in_a_library(source, node, name)):
                return True
            definitions += found
    followed = dict.fromkeys(each for each in definitions if each.node is not code) if depth else ()
    return any(_depends_on_the_release(each, resolver, depth - 1) for each in followed)


def _is_looked_up_in_a_library(source: Source, node: tree.Node, name: str) -> bool:
    call = source.parents[node]
    is_getattr = name == "builtins.getattr" and isinstance(call, tree.Call)
    owners = (each for first in getattr(call, "arguments", ())[:1] for each in dotted_names(source, first.value))
    return is_getattr and any(each.partition(".")[0] in installed_packages() for each in owners)


def _depends_on_the_release(definition: Site, resolver: Resolver, depth: int) -> bool:
    """For a function it is about what that returns, and not about all that it does."""
    source, node = definition
    match node:
        case tree.Assign(_, _, tree.Constant(bool())) | tree.Return(tree.Constant(bool())):
            return _is_tried(definition) or _is_checked(
                resolver, definition, depth
            )  # a test or a failed import sets it
        case tree.Assign(_, _, tree.Expr() as value) | tree.Return(tree.Expr() as value):
            return _is_about_releases(source, value, resolver, depth)
        case tree.FunctionDef():
            returns = (each for each in node.walk() if isinstance(each, tree.Return) and source.scope(each) is node)
            return any(_depends_on_the_release(Site(source, each), resolver, depth) for each in returns)
    return isinstance(node, tree.Alias | tree.Expr) and _is_about_releases(source, node, resolver, depth)
