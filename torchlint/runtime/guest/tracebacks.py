"""Shows an error's traceback as the program would have had it by itself, whoever prints it."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .frames import causes, without_our_frames
from .patching import wrap


def hide_our_frames() -> None:
    """Hydra, `logging` and `multiprocessing` format with the first of these, and rich walks with the second."""

    def describe(
        initialize: Callable[..., None], self: Any, exc_type: Any, exc_value: Any, exc_traceback: Any, **options: Any
    ) -> None:
        initialize(self, exc_type, exc_value, without_our_frames(exc_traceback), **options)

    wrap(traceback.TracebackException, "__init__", describe)
    wrap(traceback, "walk_tb", lambda walk, tb: walk(without_our_frames(tb)))


def clean(error: BaseException) -> TracebackType | None:
    for each in causes(error):
        each.__traceback__ = without_our_frames(each.__traceback__)
    return error.__traceback__
