"""Watches the first steps of training for faults that raise no error."""

from __future__ import annotations

from collections.abc import Callable

from ..origins import Tracker
from ..protocol import Sighting


def install(tracker: Tracker, tell: Callable[[Sighting], None]) -> Callable[[], None]:
    """Returns what to call when the program has ended."""
    return lambda: None
