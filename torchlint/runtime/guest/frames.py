"""Tells the user's code from libraries' and from ours."""

from __future__ import annotations

import functools
import glob
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType, TracebackType

from .protocol import Line

_OURS = os.path.dirname(__file__)
_START = os.path.join(os.getcwd(), "")
_INSTALLED = tuple(os.path.join(sysconfig.get_paths()[name], "") for name in ("stdlib", "scripts"))


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


@functools.lru_cache(maxsize=None)
def is_users(filename: str) -> bool:
    is_installed = "site-packages" in filename or "dist-packages" in filename or filename.startswith(_INSTALLED)
    if is_installed or is_ours(filename) or filename.startswith("<"):
        return False
    return not any(filename.startswith(os.path.join(each, "")) and _has_packages(each) for each in _absolute_path())


def _absolute_path() -> list[str]:
    return [os.path.abspath(each) for each in sys.path if isinstance(each, str)]


@functools.lru_cache(maxsize=None)
def _has_packages(folder: str) -> bool:
    """As `pip install --target` leaves it. If that is the project's own folder, its code still counts."""
    return not _START.startswith(os.path.join(folder, "")) and bool(glob.glob(f"{glob.escape(folder)}/*.dist-info"))


def current_line() -> Line | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def current_lines() -> list[Line]:
    """The user's lines on the stack, innermost first."""
    return [(frame.f_code.co_filename, frame.f_lineno) for frame in own_frames()]


def constructing_lines() -> list[Line]:
    """The current line, and those of the constructors' calls that lead to it."""
    lines = []
    for frame in own_frames():
        lines.append((frame.f_code.co_filename, frame.f_lineno))
        if frame.f_code.co_name not in ("__init__", "<listcomp>"):
            break
    return lines


def own_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def lines_of(error: BaseException) -> list[Line]:
    """The user's lines that an error came through, outermost first."""
    lines = [(entry.tb_frame.f_code.co_filename, entry.tb_lineno) for entry in entries(error.__traceback__)]
    return [line for line in lines if is_users(line[0])]


def entries(traceback: TracebackType | None) -> list[TracebackType]:
    found = []
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def without_our_frames(first: TracebackType | None) -> TracebackType | None:
    if not any(is_ours(entry.tb_frame.f_code.co_filename) for entry in entries(first)):
        return first
    kept: list[TracebackType] = []
    was_ours = is_entered_again = False
    for entry in entries(first):
        code = entry.tb_frame.f_code
        is_our_call = was_ours and (code.co_filename.endswith("_ops.py") or code.co_name == "redispatch_function")
        was_ours = is_ours(code.co_filename)
        if code.co_name == "handle_torch_function":  # a mode enters a Python function of torch a second time
            is_entered_again = True
        elif not (was_ours or is_our_call or entry.tb_frame.f_globals.get("__name__") == "runpy"):
            if is_entered_again:  # through its decorator, if it has one
                del kept[-2 if kept[-2:-1] and kept[-2].tb_frame.f_code is code else -1 :]
            is_entered_again = False
            kept.append(entry)
    result = None
    for entry in reversed(kept):
        result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result


def shown(filename: str, line: int) -> str:
    return f"{filename[len(_START) :] if filename.startswith(_START) else filename}:{line}"


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those that it was raised from or during."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
