"""Runs tasks in this process or in several, with room for deeply nested code."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import cache

from torchlint.engine.files import FileResult, Task, check_file
from torchlint.source.workspace import Workspace

_STACK_BYTES = (255 if sys.platform == "win32" else 512) * 2**20  # reserved, not used; Windows allows no more
_RECURSION_LIMIT = 20_000
_MIN_TASKS_FOR_EACH_WORKER = 8
_CHUNK = 8
_GC_THRESHOLD = 500_000  # parsing makes millions of objects and no garbage


def run_tasks(tasks: Sequence[Task], jobs: int | None) -> list[FileResult]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(jobs, len(tasks)) if jobs else min(cores, len(tasks) // _MIN_TASKS_FOR_EACH_WORKER)
    if workers <= 1:
        return _run_here(tasks, Workspace())

    from concurrent.futures import ProcessPoolExecutor

    size = min(_CHUNK, len(tasks) // workers)
    chunks = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    pool = ProcessPoolExecutor(workers, initializer=_die_quietly_on_interrupt)
    try:
        return [result for results in pool.map(_run_in_worker, chunks) for result in results]
    finally:
        pool.shutdown(cancel_futures=True)


def _die_quietly_on_interrupt() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@cache
def _worker_workspace() -> Workspace:
    return Workspace()


def _run_in_worker(tasks: Sequence[Task]) -> list[FileResult]:
    return _run_here(tasks, _worker_workspace())


def _run_here(tasks: Sequence[Task], workspace: Workspace) -> list[FileResult]:
    """In a thread, because only there can the stack be made large enough for libcst's parser."""
    results: list[FileResult] = []
    thread = threading.Thread(target=lambda: results.extend(check_file(task, workspace) for task in tasks), daemon=True)
    stack, limit, thresholds = threading.stack_size(_STACK_BYTES), sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(_GC_THRESHOLD)
    try:
        thread.start()
        thread.join()
    finally:
        threading.stack_size(stack)
        gc.set_threshold(*thresholds)
    sys.setrecursionlimit(limit)
    return results
