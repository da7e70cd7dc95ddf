"""Dtypes as values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Definite, Value, certainty, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.facts.dtypes import FLOATS, KnownDType


@dataclass(slots=True, eq=False)
class DType(Definite):
    name: str = "?"

    def identity(self) -> Hashable:
        return DType, self.name

    def attribute(self, m: Machine, name: str) -> Value:
        return Const(self.name in FLOATS) if name == "is_floating_point" and self.name != "?" else UNKNOWN

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, DType) and "?" not in (self.name, other.name):
            return certainty(self.name == other.name)
        return NEVER if isinstance(other, Const) else None


def typed(m: Machine, value: Value, site: Site, otherwise: Value) -> Value:
    """What a dtype argument gives."""

    def read(option: Value) -> Value:
        if isinstance(option, DType) and option.name != "?":
            return KnownDType(option.name, (Note(site, f"this gives {option.name}"),))
        return otherwise if option is ABSENT or is_none(option) else UNKNOWN

    return m.replace(m.narrow(value), read)


def _set_default_dtype(m: Machine, call: Call) -> Value:
    m.overwrite(world(m), State.DEFAULT_DTYPE, UNKNOWN)
    return NONE


def register(registry: Registry) -> None:
    registry.function(_set_default_dtype, "torch.set_default_dtype")
