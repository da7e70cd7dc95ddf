"""Places, the notes that traces are made of, and the circumstances of an event."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from torchlint.flow.logic import NEVER, Atom, Guard, Logic
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    from torchlint.flow.imports.resolution import Resolver
    from torchlint.flow.values.functions import Function
else:

    def dataclass_transform(**_):  # `typing` has it from Python 3.11
        return lambda cls: cls


class Site(NamedTuple):
    source: Source
    node: tree.Node

    @property
    def text(self) -> str:
        return self.source.text(self.node)

    @property
    def code(self) -> Code:
        return Code(self.source, self.node)

    @property
    def tests(self) -> list[Code]:
        """Those of the `if` statements and expressions around it."""
        around = self.source.ancestors(self.node)
        return [Code(self.source, each.test) for each in around if isinstance(each, tree.If | tree.IfExp)]

    @property
    def parent(self) -> Site:
        return self.at(self.source.parents[self.node])

    @property
    def receiver(self) -> Site | None:
        """What a method is called on."""
        match self.node:
            case tree.Call(tree.Attribute(value)):
                return self.at(value)
        return None

    @property
    def method(self) -> str | None:
        """The name of the method that is called here."""
        match self.node:
            case tree.Call(tree.Attribute(_, name)):
                return name
        return None

    def at(self, node: tree.Node) -> Site:
        return tuple.__new__(Site, (self.source, node))  # twice as quick as calling the class


class Note(NamedTuple):
    site: Site
    message: str


Trace = tuple[Note, ...]


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes several times as long to make
class Scene:
    """Where an event happened, and under which conditions."""

    site: Site
    callers: tuple[Site, ...]  # the calls that were followed to get here, outermost first
    logic: Logic
    path: Guard
    excluded: tuple[Guard, ...]  # paths that ended earlier, in a `raise` or a failed `assert`
    handlers: tuple[Site, ...]  # `except` clauses around it, and `with` items that expect an error
    is_dead_code: bool
    conditions: tuple[Guard, ...]  # the path in parts, which may be correlated with each other
    paths_of_calls: tuple[tuple[Site, Guard], ...] = ()

    @property
    def entry(self) -> tree.Node:
        """The function, or the module, from which the analysis got here."""
        source, node = (*self.callers, self.site)[0]
        return source.scope(node)

    def is_possible(self, *facts: Guard, by_default: bool = False) -> bool:
        """Whether some run gets here with these facts: with `by_default`, one that overrides no default."""
        logic = self.logic
        together = logic.all_of(self.path, *facts)
        if self.is_dead_code or together == NEVER:
            return False
        runs = logic.both(together, self._not_raised(*facts))
        return (logic.by_default(runs) if by_default else runs) != NEVER

    def needs_no_coincidence(self, *facts: Guard) -> bool:
        """Whether a run gets here with these facts without two opaque conditions having to agree."""
        return self.is_possible(*facts) and any(self._brings(each, facts) for each in (*self.conditions, *facts))

    def is_inevitable(self, *facts: Guard, given: Guard | None = None) -> bool:
        """Whether, on some machine and with some settings, every run of this statement has these facts.

        With `given`, it is every run in which that holds, and only the defaults that stand in its way are overridden.
        """
        if given is None:
            return self.is_possible(*facts) and self._brings(self.conditions[0], facts)
        if not self.needs_no_coincidence(*facts, given):
            return False
        logic = self.logic
        outcome = logic.all_of(*facts, self.path)
        premise = logic.all_of(self.conditions[0], self._not_raised(*facts, given), given)
        return logic.forces(logic.both(premise, logic.usual(logic.both(premise, outcome))), outcome, Atom.HARDWARE)

    def is_reached_whenever(self, fact: Guard) -> bool:
        """Whether, on some machine and with some settings, `fact` is enough to get here."""
        return self._brings(fact, (fact,))

    def _brings(self, premise: Guard, facts: tuple[Guard, ...]) -> bool:
        logic = self.logic
        outcome = logic.all_of(self.path, *facts)
        return logic.forces(logic.both(premise, self._not_raised(*facts)), outcome, Atom.HARDWARE, Atom.USUAL)

    def _not_raised(self, *facts: Guard) -> Guard:
        """What it says about the path and the facts that the run didn't end before it got here."""
        return self.logic.avoiding(self.excluded, (self.path, *facts))

    @property
    def error_is_expected(self) -> bool:
        """Whether the code anticipates that this very statement fails."""
        for handler in self.handlers:
            guarded = handler.source.parents[handler.node]
            if isinstance(guarded, tree.With):
                return True
            assert isinstance(guarded, tree.Try) and isinstance(handler.node, tree.Handler)
            is_alone = handler.source is self.site.source and guarded.body == [handler.source.statement(self.site.node)]
            is_for_ctrl_c = getattr(handler.node.type, "id", None) == "KeyboardInterrupt"
            if is_alone and not is_for_ctrl_c and not isinstance(handler.node.body[-1], tree.Raise):
                return True
        return False


@dataclass_transform(eq_default=False, frozen_default=True)
class _Record:
    """Makes dataclasses that are frozen to type checkers alone. Real ones are several times as slow to define."""

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:
            dataclass(eq=False, repr=False)(cls)


class Event(_Record):
    """Something that happened to library values. It is a snapshot: rules read it after the analysis has ended."""

    scene: Scene

    @property
    def rests_on_state(self) -> bool:
        """Whether it may show a fault that goes away once another entry point has changed some shared object."""
        return True

    @property
    def awaits_a_caller(self) -> bool:
        """Whether it is a fault for some arguments of its entry point, which another file may turn out to give."""
        return False


class Remark(Event):
    """An event that the code makes whatever state it is in, or that shows no fault by itself."""

    @property
    def rests_on_state(self) -> bool:
        return False


E = TypeVar("E", bound=Event)


@dataclass
class Analysis:
    """All that happened in one file and in the calls that it makes."""

    events: list[Event]
    project_calls: set[tree.Node]  # the calls that reached one of the project's own functions
    external_calls: dict[tree.Node, str]  # the dotted name that each call of a library reached
    imported: list[Source]  # the files whose names were used
    skipped_calls: list[tuple[Function, tuple[tree.Node, ...]]]
    resolver: Resolver

    @cached_property
    def _by_node(self) -> dict[tree.Node, list[Event]]:
        grouped: dict[tree.Node, list[Event]] = {}
        for event in self.events:
            grouped.setdefault(event.scene.site.node, []).append(event)
        return grouped

    @cached_property
    def _by_kind(self) -> dict[type, list[Event]]:
        grouped: dict[type, list[Event]] = {}
        for event in self.events:
            grouped.setdefault(type(event), []).append(event)
        return grouped

    def events_of(self, kind: type[E]) -> list[E]:
        return cast(list[E], self._by_kind.get(kind, []))

    @cached_property
    def _by_field(self) -> dict[tuple[type, str], dict[object, list[Event]]]:
        return {}

    def events_with(self, kind: type[E], field: str, value: object) -> list[E]:
        if (kind, field) not in self._by_field:
            grouped = self._by_field[kind, field] = {}
            for event in self.events_of(kind):
                grouped.setdefault(getattr(event, field), []).append(event)
        return cast(list[E], self._by_field[kind, field].get(value, []))

    def events_at(self, node: tree.Node, kind: type[E]) -> list[E]:
        """What happened at one place, for every caller and path."""
        return [event for event in self._by_node.get(node, ()) if isinstance(event, kind)]
