"""Reads guarded facts off a value."""

from __future__ import annotations

from typing import TypeVar

from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Choice, Obj, Value
from torchlint.library.core.world import State

V = TypeVar("V", bound=Value)


def cases(m: Machine, value: Value, kind: type[V]) -> list[tuple[Guard, V]]:
    """The alternatives of one kind that are possible on the current path."""
    if type(value) is not Choice:
        return [(ALWAYS, value)] if isinstance(value, kind) else []
    return [(guard, option) for guard, option in m.alternatives(value) if isinstance(option, kind)]


def state_of(m: Machine, value: Value, key: State) -> Value:
    return m.narrow(m.replace(value, lambda each: each.cells.get(key, UNKNOWN) if isinstance(each, Obj) else UNKNOWN))
