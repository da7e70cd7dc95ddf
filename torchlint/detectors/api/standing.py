"""Picks the one place at which a use of changed API is reported, and words it."""

from __future__ import annotations

from torchlint.detectors.api.compatibility import has_a_fallback, is_behind_a_version_check, is_patched
from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.flow.events import Analysis, Site
from torchlint.library.core.changes import Standing
from torchlint.library.core.specs import change_of
from torchlint.library.core.versions import Versions
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import dotted_names
from torchlint.source.uses import bindings_of, names_in, nodes_of


def stands_as(standing: Standing, event: ChangedApiUsed, analysis: Analysis, versions: Versions) -> bool:
    """Whether the use has this standing, belongs at this place, and isn't provided for by the code."""
    return (
        event.change.standing(versions) is standing
        and _is_the_place(standing, event, analysis, versions)
        and not (standing is not Standing.REMOVED and _is_silenced(event))
        and not _is_its_own_module(event)
        and not _is_picked_by_another_file(event, analysis)
        and not is_patched(event.scene.site, event.name)
        and not has_a_fallback(event, analysis)
        and not is_behind_a_version_check(event, analysis)
    )


def _is_silenced(event: ChangedApiUsed) -> bool:
    call, keyword = event.scene.site.node, event.change.silenced_by
    passed = (each.value for each in call.arguments if each.keyword == keyword) if isinstance(call, tree.Call) else ()
    return keyword is not None and any(not isinstance(each, tree.Constant) or each.value for each in passed)


def _is_picked_by_another_file(event: ChangedApiUsed, analysis: Analysis) -> bool:
    """Whether the name comes from a module of the project that has it from the old place or the new, as they exist."""
    source, node = event.scene.site
    names = dotted_names(source, node.func) if isinstance(node, tree.Call) else []
    return any(len(analysis.resolver.definitions(source, each)) > 1 for each in names)


def _is_its_own_module(event: ChangedApiUsed) -> bool:
    """A project's copy of a library uses that copy's names."""
    return event.name.partition(".")[0] in event.scene.site.source.path.parts[-5:-1] and event.change.library != "torch"


def subject(event: ChangedApiUsed) -> str:
    change, function = event.change, short_name(event.name)
    if change.is_omitted:
        return f"`{function}` without `{change.keyword}`"
    return f"`{change.keyword}=` of `{function}`" if change.keyword else f"`{change.name}`"


def short_name(function: str) -> str:
    owner, _, name = function.rpartition(".")
    return f".{name}()" if owner in ("torch.Tensor", "torch.nn.Module") else name if "." in owner else function


def is_called_by_name(call: Site, function: str) -> bool:
    """A variable may hold one of several functions, each with its own keywords."""
    assert isinstance(call.node, tree.Call)
    name, func = function.rpartition(".")[2], call.node.func
    if isinstance(func, tree.Name) and _has_several_meanings(call.source, func.id):
        return False
    if isinstance(func, tree.Name) and func.id != name:
        return (name, func.id) in _renamed_imports(call.source)
    return isinstance(func, tree.Name) or (isinstance(func, tree.Attribute) and func.name == name)


@per_source
def _renamed_imports(source: Source) -> set[tuple[str, str | None]]:
    return {(alias.name, alias.asname) for alias in nodes_of(source, tree.Alias)}


@per_source
def _has_several_meanings(source: Source, name: str) -> bool:
    """As with a class that comes from apex where that is installed, and else from torch."""
    statements = (source.statement(node) for node in bindings_of(source, source.module, name))
    return len({each.module if isinstance(each, tree.ImportFrom) else each for each in statements}) > 1


def _is_the_place(standing: Standing, event: ChangedApiUsed, analysis: Analysis, versions: Versions) -> bool:
    """What is missing fails where it is named, and what is deprecated warns where it is called."""
    site, change = event.scene.site, event.change
    warns_when_called = standing in (Standing.DEPRECATED, Standing.SUPERSEDED) and not change.is_module
    match site.node:
        case tree.Argument():
            return event.is_inherited or is_called_by_name(site.parent, event.name)
        case _ if event.alias:
            return not warns_when_called or _is_only_passed_around(site, event.alias, event.name, analysis)
        case tree.Call(tree.Attribute(_, name)) | tree.Attribute(_, name) if event.name.endswith(f".{name}"):
            owner = change_of(event.name.rpartition(".")[0])
            return owner is None or owner.standing(versions) is not standing  # else the module is reported
    return warns_when_called and is_called_by_name(site, event.name)


def _is_only_passed_around(site: Site, alias: tree.Alias, name: str, analysis: Analysis) -> bool:
    is_read = bool(names_in(site.source, site.source.module, alias.bound))
    return is_read and name not in analysis.external_calls.values()
