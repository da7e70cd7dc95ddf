"""Shows tracebacks and warnings as the program would have had them by itself, whoever prints them."""

from __future__ import annotations

import os
import traceback
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .frames import causes, current_line, is_ours, without_our_frames
from .patching import wrap

_DISPATCHER = os.path.join("torch", "overrides.py")


def hide_our_frames() -> None:
    """Hydra, `logging` and `multiprocessing` format with the first of these, and rich walks with the second."""

    def describe(
        initialize: Callable[..., None], self: Any, exc_type: Any, exc_value: Any, exc_traceback: Any, **options: Any
    ) -> None:
        initialize(self, exc_type, exc_value, without_our_frames(exc_traceback), **options)

    wrap(traceback.TracebackException, "__init__", describe)
    wrap(traceback, "walk_tb", lambda walk, tb: walk(without_our_frames(tb)))
    wrap(warnings, "_showwarnmsg", _show_warning)


def _show_warning(show: Callable[[Any], None], warning: Any) -> None:
    """A warning that is meant for torch's caller gets to one of our modes first."""
    if is_ours(warning.filename) or warning.filename.endswith(_DISPATCHER):
        warning.filename, warning.lineno = current_line() or (warning.filename, warning.lineno)
    show(warning)


def clean(error: BaseException) -> TracebackType | None:
    for each in causes(error):
        each.__traceback__ = without_our_frames(each.__traceback__)
    return error.__traceback__
