"""Runs a check so that the program can't tell: no mode, tracer or compiler sees it, and no error of its escapes."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch

from ..patching import returning, when_imported

F = TypeVar("F", bound=Callable[..., Any])

DEBUG_VARIABLE = "TORCHLINT_DEBUG_FAULTS"

_set_eval_frame = getattr(getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None), "set_eval_frame", None)
_current_transform = getattr(getattr(torch._C, "_functorch", None), "peek_interpreter_stack", returning(None))
_uncompiled: set[Any] = set()


def uncompiled(function: F) -> F:
    """After a graph break, Dynamo would take this function's frame for the program's, and compile it."""
    if function.__code__ not in _uncompiled:
        _uncompiled.add(function.__code__)
        when_imported("torch._dynamo.eval_frame", lambda module: _skip(module, function.__code__))
    return function


def _skip(eval_frame: Any, code: Any) -> None:
    with suppress(AttributeError):
        eval_frame.skip_code(code)


@uncompiled
def shielded(function: Callable[..., Any], *args: Any) -> bool:
    """Returns False if `function` raised."""
    compiler = _set_eval_frame(None) if _set_eval_frame else None
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if not _is_recording():
                function(*args)
    except Exception:
        show_error()
        return False
    finally:
        if _set_eval_frame:
            _set_eval_frame(compiler)
    return True


def show_error() -> None:
    if os.environ.get(DEBUG_VARIABLE):
        error = sys.exc_info()  # `format_exc` is patched to hide our frames
        stack = "".join([*traceback.format_tb(error[2]), repr(error[1])])
        print(f"torchlint: a check failed\n{stack}", flush=True)


def _is_recording() -> bool:
    """Reading a value would break a CUDA graph's capture, end up in a trace, or be refused by `torch.func`."""
    if torch._C._get_tracing_state() or _current_transform() is not None:
        return True
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
