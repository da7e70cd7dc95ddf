"""Notices dtypes that an operation refuses."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Value, certainty
from torchlint.library.operands import blamed_call
from torchlint.library.places import Placement, cases
from torchlint.library.traits import FLOATS, KnownDType
from torchlint.library.world import State, world

_LARGEST_HALF = 65504


@dataclass(frozen=True)
class DTypesMet(Event):
    """An operation that needs one dtype got two."""

    guard: Guard
    given: KnownDType
    given_site: Site | None
    other_guard: Guard
    other: KnownDType
    other_is_model: bool
    is_model_seen: bool = True


@dataclass(frozen=True)
class HalfOverflowed(Event):
    guard: Guard
    dtype: KnownDType
    value: Site | None
    number: float


@dataclass(frozen=True)
class DoubleSentToMps(Event):
    guard: Guard
    dtype: KnownDType
    mps_guard: Guard
    placement: Placement

    @property
    def is_distributed(self) -> bool:
        """A function that talks to other processes isn't run on a Mac's GPU."""
        source, node = self.scene.site
        return bool({"distributed", "dist"} & source.mentions(source.scope(node)))


def require_same_dtype(
    m: Machine,
    given: tuple[Value, Site | None],
    other: tuple[Value, Site | None],
    site: Site,
    other_is_model: bool = False,
    is_model_seen: bool = True,
) -> None:
    for guard, first in cases(m, given[0], KnownDType):
        for other_guard, second in cases(m, other[0], KnownDType):
            if first.name == second.name or not (is_model_seen or first.name in FLOATS):
                continue
            if not {first.name, second.name} - set(FLOATS[:-1]):  # autocast reconciles these
                is_off = m.when(world(m).cell(State.AUTOCAST), lambda mode: certainty(mode is ABSENT))
                other_guard = m.logic.both(other_guard, is_off)
            scene, written = blamed_call(m, site, first, given[1]) if other_is_model else (m.scene(site), given[1])
            m.emit(DTypesMet(scene, guard, first, written, other_guard, second, other_is_model, is_model_seen))


def require_indices(m: Machine, dtype: Value, written: Site | None, site: Site) -> None:
    for guard, given in cases(m, dtype, KnownDType):
        if given.name not in ("int64", "int32"):
            scene, written = blamed_call(m, site, given, written)
            m.emit(DTypesMet(scene, guard, given, written, m.path, KnownDType("int64"), True))


def fill(m: Machine, dtype: Value, number: object, written: Site | None, site: Site) -> None:
    if isinstance(number, int | float) and _LARGEST_HALF < abs(number) < float("inf"):
        for guard, given in cases(m, dtype, KnownDType):
            if given.name == "float16":
                m.emit(HalfOverflowed(m.scene(site), guard, given, written, number))


def place(m: Machine, dtype: Value, placement: Value, site: Site) -> None:
    for guard, given in cases(m, dtype, KnownDType):
        for mps_guard, target in cases(m, placement, Placement) if given.name == "float64" else ():
            if target.place.kind == "mps":
                m.emit(DoubleSentToMps(m.scene(site), guard, given, mps_guard, target))
