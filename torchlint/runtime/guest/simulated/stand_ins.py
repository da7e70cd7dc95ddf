"""Replaces a class of torch's whose constructor would reach for a real GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def stand_in(real: type, construct: Callable[..., Any]) -> type:
    """A class that has the same instances and subclasses as `real`, and whose calls go to `construct`."""

    class Kind(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs) if cls is made else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real) if cls is made else type.__instancecheck__(cls, value)

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, real) if cls is made else type.__subclasscheck__(cls, kind)

    made: type = Kind(real.__name__, (real,), {"__module__": "torch"})
    return made
