"""What is known of a tensor apart from its device: its shape, its dtype, and its part in autograd."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from torchlint.flow.events import Note, Scene, Site, Trace
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Obj, Value
from torchlint.library.world import State, world

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
_MAX_GRAPHS = 8


class Shape(NamedTuple):
    least_rank: int = 0
    is_exact: bool = False  # it has just that many dimensions
    last: int | None = None  # the size of the last one

    def changed_by(self, dimensions: int) -> Shape:
        return Shape(max(self.least_rank + dimensions, 0), self.is_exact and self.least_rank + dimensions >= 0)

    @property
    def rank(self) -> int | None:
        return self.least_rank if self.is_exact else None


ANY_SHAPE, SCALAR, NOT_SCALAR = Shape(), Shape(0, True), Shape(1)


class Operation(NamedTuple):
    """The last operation that changed a tensor's values, such as "softmax"."""

    name: str
    site: Site
    is_a_copy: bool = False  # of that operation's result

    @property
    def copied(self) -> Operation:
        return self._replace(is_a_copy=True)


@dataclass(slots=True, eq=False)
class KnownDType(Value):
    """A dtype, with the place that decided it."""

    name: str
    trace: Trace = ()

    def identity(self) -> Hashable:
        return KnownDType, self.name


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


UNTRACKED = Gradient(False)
LEFT_TO_THE_CALLER = Value()  # the autograd mode of an entry point: on, unless its caller has switched it off


def leaf(note: Note) -> Gradient:
    return Gradient(True, (note,), is_leaf=True, views_a_leaf=True)


def state_of(m: Machine, value: Value, key: State) -> Value:
    return m.narrow(m.replace(value, lambda each: each.cells.get(key, UNKNOWN) if isinstance(each, Obj) else UNKNOWN))


def default_dtype(m: Machine, site: Site, message: str = "float32 is the default") -> Value:
    return UNKNOWN if State.DEFAULT_DTYPE in world(m).cells else KnownDType("float32", (Note(site, message),))


def floating_only(m: Machine, dtype: Value) -> Value:
    """Most operations keep a floating dtype, and may promote any other."""
    return m.replace(dtype, lambda each: each if isinstance(each, KnownDType) and each.name in FLOATS else UNKNOWN)


def promoted(first: Value, second: Value) -> Value:
    if not (isinstance(first, KnownDType) and isinstance(second, KnownDType)):
        return UNKNOWN
    if first.name == second.name or {first.name, second.name} == set(HALVES):
        return first if first.name == second.name else UNKNOWN
    floats = [each for each in (first, second) if each.name in FLOATS]
    return max(floats, key=lambda each: FLOATS.index(each.name), default=UNKNOWN)


def outside_autocast(m: Machine, dtype: Value) -> Value:
    """Under autocast, each operation picks its own precision."""
    return m.pair(dtype, world(m).cell(State.AUTOCAST), lambda each, mode: each if mode is ABSENT else UNKNOWN)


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
