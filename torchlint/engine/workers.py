"""Runs analyses in child processes, because libcst's parser can overflow the stack and take its process with it.

A child says which text it is about to parse. If it dies there, that text is put down as one that crashes the parser,
and a new child does the job again without parsing it.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torchlint.engine.tasks import internal_error
from torchlint.engine.trees import TreeCache
from torchlint.source.workspace import Workspace

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

T = TypeVar("T")
Job = Callable[[Workspace], T]  # it and its result must pickle

_STACK_BYTES = (255 if sys.platform == "win32" else 512) * 2**20  # reserved, not used; Windows allows no more
_RECURSION_LIMIT = 20_000
_FRAME_SLOTS = 2**16
_GC_THRESHOLD = 500_000  # parsing makes millions of objects and no garbage
_IDLE_SECONDS = 0.05
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


class WorkerError(Exception):
    """A job raised, or its process died for some other reason than the parser."""


class Worker:
    """One child, started when it is needed. Its workspace lasts from job to job, and so does what it has parsed."""

    def __init__(self, crashers: set[str] | None = None, may_fork: bool = True, cache: Path | None = None) -> None:
        """Forking costs next to nothing, but isn't safe in a process that has threads."""
        self._crashers = set() if crashers is None else crashers
        self._cache = cache
        self._forks = may_fork and hasattr(os, "fork")
        self._process: BaseProcess | None = None
        self._job: Job[Any] | None = None
        self._parsing: str | None = None
        self.connection: Connection[Any, Any]
        self.result: Any = None

    def run(self, job: Job[T]) -> T:
        self.submit(job)
        return cast(T, self.wait())

    def wait(self) -> Any:
        """The result of the job that was submitted. Raises WorkerError."""
        while not self.receive():
            pass
        return self.result

    def submit(self, job: Job[Any]) -> None:
        if self._process is None or not self._process.is_alive():
            self.start()
        self._job, self._parsing = job, None
        with suppress(OSError):  # `receive` finds the child dead
            self.connection.send((job, self._crashers))

    def receive(self) -> bool:
        """Waits for the child's next message, and says whether the job's `result` has come. Raises WorkerError."""
        try:
            kind, content = self.connection.recv()
        except (EOFError, OSError):
            self._recover()
            return False
        if kind == "failed":
            raise WorkerError(content)
        if kind == "parsing":
            self._parsing = content
        else:
            self.result = content
        return bool(kind == "done")

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.join()

    def start(self, importing: str | None = None) -> None:
        """Before there is a job, for a child that can import a module meanwhile."""
        context: Any = multiprocessing.get_context("fork" if self._forks else "spawn")
        self.connection, theirs = context.Pipe()
        process = context.Process(target=_child, args=(theirs, self.connection, self._cache, importing), daemon=True)
        with theirs, _interrupts_held():
            process.start()
            self._process = process

    def _recover(self) -> None:
        process, self._process = self._process, None
        if process is None or self._job is None:
            raise WorkerError("the analysis was stopped")
        process.join()
        self.connection.close()
        if any(process.exitcode == -getattr(signal, name, 0) for name in _SENT_FROM_OUTSIDE):
            raise WorkerError("the analysis was killed, perhaps for lack of memory")
        if self._parsing is None:
            raise WorkerError(f"internal error, please report it: the analysis ended with status {process.exitcode}")
        self._crashers.add(self._parsing)
        self.submit(self._job)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Python swallows an interrupt that lands in one of the hooks around a fork. The child inherits the hold."""
    _hold_interrupts(True)
    try:
        yield
    finally:
        _hold_interrupts(False)


def _hold_interrupts(holds: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if holds else signal.SIG_UNBLOCK, {signal.SIGINT})


def _child(
    connection: Connection[Any, Any], parents_end: Connection[Any, Any], cache: Path | None, importing: str | None
) -> None:
    parents_end.close()  # or this process would never notice that its parent has gone
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _hold_interrupts(False)
    if importing:
        import_module(importing)
    gc.freeze()  # or each full collection would go through all that was imported
    with_room(partial(_serve, connection, cache))


def _serve(connection: Connection[Any, Any], cache: Path | None) -> None:
    workspace = Workspace(lambda text: connection.send(("parsing", text)), TreeCache(cache) if cache else None)
    with suppress(EOFError, OSError):
        while True:
            job, workspace.crashers = connection.recv()
            try:
                connection.send(("done", job(workspace)))
            except Exception as error:
                connection.send(("failed", internal_error(error)))
            # Now, while the garbage is still in the processor's cache, and not in the middle of the next analysis.
            gc.collect(0 if connection.poll(_IDLE_SECONDS) else 1)


def with_room(action: Callable[[], object]) -> None:
    """In a thread, because only there can the stack be made large enough for deeply nested code."""

    def in_a_large_frame() -> None:
        action()

    # CPython maps a block for frames whenever calls cross the end of the last, and unmaps it as they return.
    # This frame gets a block twice its size, and the rest of that holds all the others.
    in_a_large_frame.__code__ = in_a_large_frame.__code__.replace(co_stacksize=_FRAME_SLOTS)
    thread = threading.Thread(target=in_a_large_frame, daemon=True)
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
