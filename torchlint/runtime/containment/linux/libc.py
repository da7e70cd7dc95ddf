"""The C library's calls that `os` lacks."""

from __future__ import annotations

import ctypes
import os

PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 22, 38

_LIBRARY = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Raises OSError. Integers go as whole words, since a variadic function declares no types."""
    result: int = getattr(_LIBRARY, function)(*[ctypes.c_long(a) if isinstance(a, int) else a for a in arguments])
    if result == -1:
        raise failure(ctypes.get_errno())
    return result


def prctl(option: int, value: int, pointer: object = 0) -> None:
    call("prctl", option, value, pointer, 0, 0)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))
