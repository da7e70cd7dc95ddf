"""What a slice is made of: an expression, the part of its value that is meant, and the calls that led to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import EllipsisType
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.parsing import Source


class Field(NamedTuple):
    name: str


ANY = ...  # any item, or any element
Key = Field | int | str | EllipsisType
Part = tuple[Key, ...]  # as `[0].image` leads to it


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes several times as long to make
class Flow:
    site: Site
    part: Part = ()
    calls: tuple[Site, ...] = ()  # that were entered to get here, outermost first
    previous: Flow | None = field(default=None, compare=False)

    @property
    def node(self) -> tree.Node:
        return self.site.node

    @property
    def source(self) -> Source:
        return self.site.source

    @property
    def field_name(self) -> str | None:
        return self.part[0].name if self.part and isinstance(self.part[0], Field) else None

    def at(self, node: tree.Node, part: Part | None = None) -> Flow:
        """The next step, in the same function."""
        return Flow(self.site.at(node), self.part if part is None else part, self.calls, self)

    def to(self, site: Site, part: Part, calls: tuple[Site, ...] = ()) -> Flow:
        return Flow(site, part, calls, self)

    def route(self) -> Iterator[Flow]:
        """This step, and those before it, back to where the slice began."""
        step: Flow | None = self
        while step:
            yield step
            step = step.previous

    def crossings(self) -> list[tuple[Site, Site]]:
        """Each function that a backward slice left through a parameter on its way here, with the call it went to."""
        return [
            (inner.site.parent, outer.site.parent.parent)
            for outer, inner in pairwise(self.route())
            if isinstance(inner.node, tree.Parameter) and isinstance(outer.site.parent.node, tree.Argument)
        ]

    def parts_from(self, other: Flow) -> list[Site]:
        """The functions that the two come through by different calls, so that they never meet in one run of it."""
        own, theirs = self.crossings(), other.crossings()
        return [a for a, one in own for b, two in theirs if a == b and one != two and (b, two) not in own]

    def is_independent_of(self, other: Flow) -> bool:
        """Two calls of a constructor aren't enough: a method may only ever be called on one of the objects."""
        return any(getattr(each.node, "name", None) != "__init__" for each in self.parts_from(other))


def key_of(access: tree.Attribute | tree.Subscript) -> Part:
    """Nothing for a slice, which has the same items."""
    match access:
        case tree.Attribute(_, name):
            return (Field(name),)
        case tree.Subscript(_, tree.Constant(int() | str() as key)):
            return (key,)
        case tree.Subscript(_, tree.Slice()):
            return ()
    return (ANY,)


def access_path(node: tree.Node) -> tuple[tree.Node, Part]:
    """`a` and the rest of `a.b[0]`."""
    part: Part = ()
    while isinstance(node, tree.Attribute | tree.Subscript):
        part = (*key_of(node), *part)
        node = node.value
    return node, part


def outermost_access(source: Source, node: tree.Node) -> tree.Node:
    while isinstance(parent := source.parents[node], tree.Attribute | tree.Subscript) and parent.value is node:
        node = parent
    return node


def may_match(first: Key, second: Key) -> bool:
    are_items = not isinstance(first, Field) and not isinstance(second, Field)
    return first == second or (are_items and ANY in (first, second))


def may_start_with(part: Part, start: Part) -> bool:
    return len(start) <= len(part) and all(map(may_match, part, start))


def argument(call: tree.Node, position: int | None, name: str | None = None) -> tree.Expr | None:
    """The expression for a parameter, where it is written out."""
    assert isinstance(call, tree.Call)
    plain = [each for each in call.arguments if not each.keyword and each.star != "**"]
    if position is not None and position < len(plain):
        return None if any(each.star for each in plain[: position + 1]) else plain[position].value
    return next((each.value for each in call.arguments if name and each.keyword == name), None)
