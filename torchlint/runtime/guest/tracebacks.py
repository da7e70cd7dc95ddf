"""Shows an error's traceback as the program would have had it by itself, whoever prints it."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .frames import causes, entries, is_ours
from .patching import wrap


def hide_our_frames() -> None:
    """Hydra, `logging` and `multiprocessing` format with the first of these, and rich walks with the second."""

    def describe(
        initialize: Callable[..., None], self: Any, exc_type: Any, exc_value: Any, exc_traceback: Any, **options: Any
    ) -> None:
        initialize(self, exc_type, exc_value, _without_our_frames(exc_traceback), **options)

    wrap(traceback.TracebackException, "__init__", describe)
    wrap(traceback, "walk_tb", lambda walk, tb: walk(_without_our_frames(tb)))


def clean(error: BaseException) -> TracebackType | None:
    for each in causes(error):
        each.__traceback__ = _without_our_frames(each.__traceback__)
    return error.__traceback__


def _without_our_frames(first: TracebackType | None) -> TracebackType | None:
    if not any(is_ours(entry.tb_frame.f_code.co_filename) for entry in entries(first)):
        return first
    kept: list[TracebackType] = []
    was_ours = False
    for entry in entries(first):
        code = entry.tb_frame.f_code
        is_our_call = was_ours and (code.co_filename.endswith("_ops.py") or code.co_name == "redispatch_function")
        was_ours = is_ours(code.co_filename)
        if code.co_name == "handle_torch_function":  # a mode enters a Python function of torch a second time
            del kept[-1:]
        elif not (was_ours or is_our_call or entry.tb_frame.f_globals.get("__name__") == "runpy"):
            kept.append(entry)
    result = None
    for entry in reversed(kept):
        result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result
