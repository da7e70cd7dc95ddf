"""A tensor's part in autograd, and the operation that it came from."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from torchlint.flow.events import Note, Scene, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Obj, Value, certainty
from torchlint.library.core.world import State, world

_MAX_GRAPHS = 8


class Operation(NamedTuple):
    """The last operation that changed a tensor's values, such as "softmax"."""

    name: str
    site: Site
    is_a_copy: bool = False  # of that operation's result

    @property
    def copied(self) -> Operation:
        return self._replace(is_a_copy=True)


class Graph(Obj):
    """What one call of a layer saved for the backward pass."""

    __slots__ = ("site",)

    def __init__(self, m: Machine, site: Site) -> None:
        super().__init__(m.path)
        self.site = site


@dataclass(frozen=True, eq=False)
class GradientFault:
    """Something that is harmless unless a backward pass comes through it."""

    kind: Literal["cut", "overwritten", "checkpointed"]
    scene: Scene
    trace: Trace


@dataclass(slots=True, eq=False)
class Gradient(Value):
    """Whether autograd tracks a tensor: None where that is unknown, though something in its past is known."""

    is_tracked: bool | None
    trace: Trace = ()
    graphs: frozenset[Graph] = frozenset()
    faults: frozenset[GradientFault] = frozenset()
    is_leaf: bool = False
    views_a_leaf: bool = False
    cut: Scene | None = None  # where it was taken out of a graph
    is_inference: bool = False

    def identity(self) -> Hashable:
        return (
            self.is_tracked,
            self.graphs,
            self.faults,
            self.is_leaf,
            self.views_a_leaf,
            bool(self.cut),
            self.is_inference,
        )


@dataclass(slots=True, eq=False)
class NoGrad(Value):
    """Autograd is switched off."""

    note: Note
    is_inference: bool = False


@dataclass(slots=True, eq=False)
class Freed(Value):
    site: Site


UNTRACKED = Gradient(False)
LEFT_TO_THE_CALLER = Value()  # the autograd mode of an entry point: on, unless its caller has switched it off


def leaf(note: Note) -> Gradient:
    return Gradient(True, (note,), is_leaf=True, views_a_leaf=True)


def is_grad_enabled(m: Machine) -> Guard:
    """When autograd is known to be on."""
    return m.when(world(m).cell(State.GRAD_MODE), lambda mode: certainty(mode is ABSENT))


def is_grad_disabled(m: Machine) -> Guard:
    return m.when(world(m).cell(State.GRAD_MODE), lambda mode: certainty(isinstance(mode, NoGrad)))


def restarted(gradient: Value, note: Note) -> Gradient:
    """A new leaf, which remembers where its values left a graph."""
    fresh = leaf(note)
    if isinstance(gradient, Gradient):
        fresh.cut, fresh.faults, fresh.trace = gradient.cut, gradient.faults, (*gradient.trace, note)
    return fresh


def derived(m: Machine, site: Site, *inputs: Value, is_view: bool = False) -> Value:
    """The gradient of an operation's result, from those of its inputs."""
    joined = inputs[0]
    for other in inputs[1:]:
        joined = m.pair(joined, other, _joined)

    def in_mode(gradient: Value, mode: Value) -> Value:
        if isinstance(mode, NoGrad):
            was_tracked = isinstance(gradient, Gradient) and (gradient.is_tracked or gradient.cut)
            cut = m.scene(site) if was_tracked else None
            return Gradient(False, (mode.note,), cut=cut, is_inference=mode.is_inference and not is_view)
        if gradient is UNTRACKED:
            return gradient
        if not isinstance(gradient, Gradient) or mode is UNKNOWN:
            return UNKNOWN
        if gradient.is_leaf or (not is_view and (gradient.views_a_leaf or gradient.is_inference)):
            return replace(gradient, is_leaf=False, views_a_leaf=is_view, is_inference=False)
        return gradient

    return m.pair(joined, m.narrow(world(m).cell(State.GRAD_MODE)), in_mode)


def _joined(first: Value, second: Value) -> Value:
    known = [each for each in (first, second) if isinstance(each, Gradient)]
    tracked = next((each for each in known if each.is_tracked), None)
    faults = frozenset(fault for each in known for fault in each.faults)
    if tracked is None and len(known) == 2 and known[0].is_tracked is known[1].is_tracked is False:
        return known[0] if known[0].cut else known[1]
    if tracked is None:
        return Gradient(None, faults=faults) if faults else UNKNOWN
    graphs = frozenset(graph for each in known for graph in each.graphs)
    if len(graphs) > _MAX_GRAPHS:  # the oldest are the ones that an earlier pass may have freed
        ordered = sorted(graphs, key=lambda graph: graph.serial)
        graphs = frozenset([*ordered[: _MAX_GRAPHS - 2], *ordered[-2:]])
    return Gradient(True, tracked.trace, graphs, faults)


def with_fault(m: Machine, gradient: Value, fault: GradientFault) -> Value:
    def add(each: Value) -> Value:
        known = each if isinstance(each, Gradient) else Gradient(None)
        return replace(known, faults=known.faults | {fault})

    return m.replace(gradient, add)


def detached(m: Machine, gradient: Value, note: Note) -> Value:
    def cut(each: Value) -> Value:
        was_constant = isinstance(each, Gradient) and each.is_tracked is False
        return each if was_constant else Gradient(False, (note,), cut=m.scene(note.site))

    return m.replace(gradient, cut)
