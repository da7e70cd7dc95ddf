"""Places, the notes that traces are made of, and the circumstances of an event."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from torchlint.flow.logic import NEVER, Atom, Guard, Logic
from torchlint.source import tree
from torchlint.source.parsing import Source


class Site(NamedTuple):
    source: Source
    node: tree.Node

    @property
    def text(self) -> str:
        return self.source.text(self.node)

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

    def at(self, node: tree.Node) -> Site:
        return Site(self.source, node)


class Note(NamedTuple):
    site: Site
    message: str


Trace = tuple[Note, ...]


@dataclass(frozen=True)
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

    def _reaching(self, *facts: Guard) -> Guard:
        """The path, less what ended before it got here."""
        return self.logic.both(self.path, self.logic.avoiding(self.excluded, (self.path, *facts)))

    def possible(self, *facts: Guard) -> bool:
        together = self.logic.all_of(self.path, *facts)
        return (
            not self.is_dead_code and together != NEVER and self.logic.both(together, self._reaching(*facts)) != NEVER
        )

    def plausible(self, *facts: Guard) -> bool:
        """Whether the facts can meet here without two opaque conditions having to agree."""
        if not self.possible(*facts):
            return False
        logic = self.logic
        alive, everything = logic.avoiding(self.excluded, (self.path, *facts)), logic.all_of(self.path, *facts)
        return any(
            logic.forces(logic.both(fact, alive), everything, Atom.HARDWARE, Atom.USUAL)
            for fact in (*self.conditions, *facts)
        )

    def certain(self, fact: Guard, given: Guard) -> bool:
        """Whether `fact` holds whenever `given` does, on some machine, with no more overrides than the two need."""
        if not self.plausible(fact, given):
            return False
        logic = self.logic
        alive, fact = logic.avoiding(self.excluded, (self.path, fact, given)), logic.both(fact, self.path)
        premise = logic.all_of(self.conditions[0], alive, given)
        usual = logic.usual(logic.both(premise, fact))
        return logic.forces(logic.both(premise, usual), fact, Atom.HARDWARE)

    def surely(self, *facts: Guard) -> bool:
        """Whether, on some machine and with some settings, getting here always brings these facts."""
        everything = self.logic.all_of(self.path, *facts)
        arrived = self.logic.both(self.conditions[0], self.logic.avoiding(self.excluded, (self.path, *facts)))
        return self.possible(*facts) and self.logic.forces(arrived, everything, Atom.HARDWARE, Atom.USUAL)

    def leads_here(self, fact: Guard) -> bool:
        """Whether, on some machine and with some settings, `fact` is enough to get here."""
        alive = self.logic.avoiding(self.excluded, (self.path, fact))
        return self.logic.forces(self.logic.both(fact, alive), self.path, Atom.HARDWARE, Atom.USUAL)

    def follows_from(self, call: Site) -> bool:
        """Whether one of the `callers` leads here with no opaque condition on the way."""
        return all(self.leads_here(path) for site, path in self.paths_of_calls if site == call)

    def by_default(self, *facts: Guard) -> bool:
        """Whether the facts can meet here when nobody overrides a default."""
        return self.logic.by_default(self.logic.all_of(self._reaching(*facts), *facts)) != NEVER

    def always(self, fact: Guard) -> bool:
        return self.logic.implies(self._reaching(fact), fact)

    @property
    def error_is_expected(self) -> bool:
        """Whether the code anticipates that this very statement fails."""
        for handler in self.handlers:
            guarded = handler.source.parents[handler.node]
            if isinstance(guarded, tree.With):
                return True
            assert isinstance(guarded, tree.Try) and isinstance(handler.node, tree.Handler)
            is_alone = handler.source is self.site.source and guarded.body == [handler.source.statement(self.site.node)]
            if is_alone and not isinstance(handler.node.body[-1], tree.Raise):
                return True
        return False


@dataclass(frozen=True, eq=False)
class Event:
    """Something that happened to library values. It is a snapshot: rules read it after the analysis has ended."""

    scene: Scene

    @property
    def rests_on_state(self) -> bool:
        """Whether it may show a fault that goes away once another entry point has changed some shared object."""
        return True


@dataclass(frozen=True, eq=False)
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
