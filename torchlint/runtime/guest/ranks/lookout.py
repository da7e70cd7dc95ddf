"""A thread that tells torchlint when this rank is blocked, and ends the rank if torchlint is gone."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress

import torch
import torch.distributed as dist

from .. import frames
from ..journal import Journal
from ..patching import wrap
from ..protocol import Plan, Report

_TORCH = os.path.join(os.path.dirname(torch.__file__), "")
_SECONDS_BETWEEN_LOOKS = 0.25
_IDLE_SHARE = 0.02  # of the time, on the CPU


class Lookout:
    def __init__(self, plan: Plan, report: Report, journal: Journal) -> None:
        self.calls = 0  # of collectives, to tell one wait from the next at the same place
        self._plan, self._report, self._journal = plan, report, journal
        self._watched_process = 0
        for owner in (dist.Work, torch._C.Future):  # so that a wait has a frame to be seen in
            wrap(owner, "wait", lambda wait, *args, **kwargs: wait(*args, **kwargs))

    def watch_this_thread(self) -> None:
        if self._watched_process != os.getpid():  # a fork has none of its parent's threads
            self._watched_process = os.getpid()
            threading.Thread(target=self._look, args=(threading.get_ident(),), name="torchlint", daemon=True).start()

    def _look(self, thread: int) -> None:
        """A rank is blocked while it stays at one place inside torch, and computes nothing. NCCL's wait is busy."""
        place, used, was_blocked = None, 0.0, False
        while _is_alive(self._plan.host):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            (place, before), (used, used_before) = (self._place(thread), place), (_seconds_computed(thread), used)
            is_idle = used - used_before < _SECONDS_BETWEEN_LOOKS * _IDLE_SHARE or self._plan.device == "cuda"
            is_blocked = place is not None and place == before and is_idle
            if is_blocked != was_blocked:
                self._journal.write("blocked" if is_blocked else "moving")
                if is_blocked:  # it may never get to write its report
                    self._journal.write("lines", lines=list(self._report.lines))
                    flush_output()
            was_blocked = is_blocked
        os._exit(1)

    def _place(self, thread: int) -> object:
        frame = sys._current_frames().get(thread)
        if frame is None or not (
            frame.f_code.co_filename.startswith(_TORCH) or frames.is_ours(frame.f_code.co_filename)
        ):
            return None
        return frame.f_code, frame.f_lasti, self.calls


def _seconds_computed(thread: int) -> float:
    has_a_clock = hasattr(time, "pthread_getcpuclockid") and thread == threading.main_thread().ident  # which never ends
    return time.clock_gettime(time.pthread_getcpuclockid(thread)) if has_a_clock else time.process_time()


def flush_output() -> None:
    """A rank that hangs is killed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _is_alive(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows, signal 0 is Ctrl-C
            os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
