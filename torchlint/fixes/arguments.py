"""Edits to one argument of a call. The site is the argument."""

from __future__ import annotations

from torchlint.fixes.patch import Splice, is_atomic, replace
from torchlint.flow.events import Site
from torchlint.source import tree


def siblings(site: Site) -> list[tree.Argument]:
    call = site.parent.node
    assert isinstance(call, tree.Call)
    return call.arguments


def may_pass(site: Site, keyword: str) -> bool:
    """Whether the argument's call has this keyword, or a `**` that could hold it."""
    return any(each.keyword == keyword or each.star == "**" for each in siblings(site))


def rename_keyword(site: Site, keyword: str) -> list[Splice]:
    source, argument = site
    assert isinstance(argument, tree.Argument) and argument.keyword
    splice = Splice(source, argument.start, argument.start + len(argument.keyword), keyword)
    return [] if may_pass(site, keyword) else [splice]


def give_keyword(site: Site, keyword: str) -> list[Splice]:
    """Passes a positional argument by name."""
    source, argument = site
    assert isinstance(argument, tree.Argument)
    if argument.keyword:
        return []
    if isinstance(argument.value, tree.Walrus):
        return [replace(site, f"{keyword}=({source.text(argument.value)})")]
    return [Splice(source, argument.start, argument.start, f"{keyword}=")]


def choose_by(site: Site, keyword: str, if_true: str, if_false: str) -> Splice:
    """Replaces a flag with an argument that has one of two values."""
    assert isinstance(site.node, tree.Argument)
    flag = site.node.value
    if isinstance(flag, tree.Constant):
        return replace(site, f"{keyword}={if_true if flag.value else if_false}")
    return replace(site, f"{keyword}={if_true} if {operand(site.at(flag))} else {if_false}")


def operand(site: Site) -> str:
    return site.text if is_atomic(site.node) else f"({site.text})"


def remove_argument(site: Site) -> list[Splice]:
    """With the comma before it. Nothing is done if it is the first, or if a comment would go too."""
    source, argument = site
    earlier = [each.end for each in siblings(site) if each.end <= argument.start]
    if not earlier or "#" in source.document.text[earlier[-1] : argument.start]:
        return []
    return [Splice(source, earlier[-1], argument.end, "")]
