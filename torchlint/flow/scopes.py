"""Scopes, and the frames that run in them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.values.base import UNKNOWN, Obj, Value, serials
from torchlint.source import tree
from torchlint.source.parsing import Source

if TYPE_CHECKING:
    from torchlint.flow.values.functions import Function


class Deferred(Value):
    """An import, or what an imported file defines. It is carried out only if the name is used."""

    __slots__ = ()

    is_deferred = True


class Scope(Obj):
    __slots__ = ("bound_on", "is_class", "parent", "redirected", "source", "stars")

    def __init__(self, source: Source, parent: Scope | None, born: Guard, is_class: bool = False) -> None:
        super().__init__(born)
        self.source = source
        self.parent = parent
        self.is_class = is_class
        self.bound_on: dict[str, Guard] = {}  # for names that only one branch has bound so far
        self.stars: list[Deferred] = []
        self.redirected: dict[str, Scope] = {}  # by `global` and `nonlocal`

    def unset(self, key: Hashable) -> Value:
        return UNKNOWN

    @property
    def module(self) -> Scope:
        return self.parent.module if self.parent else self

    @property
    def closure(self) -> Scope:
        """What a function that is defined here sees: a class's names are hidden from its methods."""
        return self.parent.closure if self.is_class and self.parent else self

    def owner_of(self, name: str) -> Scope | None:
        scope: Scope | None = self.redirected.get(name, self) if self.redirected else self
        while scope is not None and name not in scope.cells:
            scope = scope.parent
        return scope


@dataclass(slots=True, eq=False)
class Loop:
    site: Site  # the statement
    is_unrolled: bool
    first_atom: int  # older conditions were there before the loop
    is_cut_short: bool = False  # one pass stands for all of a literal sequence, for lack of budget
    broken: Guard = NEVER
    continued: Guard = NEVER
    first_serial: int = field(default_factory=serials.__next__)  # what is older was there before the loop


class Pass(NamedTuple):
    """One run of a loop's body."""

    loop: Loop
    number: int


@dataclass(slots=True)
class Frame:
    scope: Scope
    step_limit: int  # calls from this frame are followed until the machine has taken this many steps
    function: Function | None = None
    caller: Site | None = None
    path: Guard = ALWAYS  # on which it was called
    on_yield: Callable[[Value], None] | None = None
    statement: tree.Stmt | None = None
    returns: list[tuple[Guard, Value]] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)

    def site(self, node: tree.Node) -> Site:
        return Site(self.scope.source, node)
