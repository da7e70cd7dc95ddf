"""What is known of a tensor's dtype."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.library.core.world import State, world

_DTYPE_NAMES = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool".split()
_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}
DTYPES = {name: name for name in _DTYPE_NAMES} | _DTYPE_ALIASES
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")


@dataclass(slots=True, eq=False)
class KnownDType(Value):
    """A dtype, with the place that decided it."""

    name: str
    trace: Trace = ()

    def identity(self) -> Hashable:
        return KnownDType, self.name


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


@dataclass(slots=True, eq=False)
class Autocast(Value):
    note: Note
    on_cuda: Guard
    dtype: Value  # of a layer's output, where the code names it
