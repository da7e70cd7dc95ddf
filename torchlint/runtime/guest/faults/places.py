"""Finds the user's lines and names for layers and calls."""

from __future__ import annotations

import dis
import sys
from collections.abc import Sequence
from types import FrameType

from torch import nn

from .. import frames
from ..protocol import Line

_MOST_NAMED = 3


def is_called_by_user() -> bool:
    """Whether nothing but torch stands between here and the user's line. A trainer's line says less."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (
        frames.is_ours(frame.f_code.co_filename) or frame.f_globals.get("__name__", "").startswith("torch.")
    ):
        frame = frame.f_back
    return frame is not None and frames.is_users(frame.f_code.co_filename)


def is_users_class(kind: type) -> bool:
    codes = (getattr(each, "__code__", None) for each in vars(kind).values() if type(each).__name__ == "function")
    return any(code and frames.is_users(code.co_filename) for code in codes)


def line_in(owner: nn.Module, made: Sequence[Line]) -> Line | None:
    """Of the constructors' lines that led to a parameter, the one in the constructor of `owner`."""
    for kind in type(owner).__mro__:
        code = getattr(vars(kind).get("__init__"), "__code__", None)
        rows = {(code.co_filename, row) for _, row in dis.findlinestarts(code)} if code else set()
        if found := [line for line in made if line in rows]:
            return found[-1]
    return made[0] if made else None


def listed(names: Sequence[str]) -> str:
    shown = [f"`{name}`" for name in names[:_MOST_NAMED]]
    shown += [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
