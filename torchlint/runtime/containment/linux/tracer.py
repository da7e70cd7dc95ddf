"""Runs a command under ptrace, with all its descendants, and hands each stopped call to a handler."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from torchlint.runtime.containment.linux import libc, seccomp
from torchlint.runtime.containment.linux.calls import Call, Thread
from torchlint.runtime.containment.linux.syscalls import Architecture, syscalls

_CONTINUE, _CONTINUE_TO_RETURN, _GET_EVENT, _SEIZE, _LISTEN = 7, 24, 0x4201, 0x4206, 0x4208
# Mark returns from calls; follow fork, vfork, clone and exec; stop for seccomp; kill them all if the tracer dies.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EXEC_EVENT, _SECCOMP_EVENT, _STOP_EVENT = 4, 7, 128
_RETURN_SIGNAL = signal.SIGTRAP | 0x80
_ALL_CHILDREN = 0x40000000
_SECONDS_FOR_STRAGGLERS = 1

Handler = Callable[[Call], None]


class Tracer:
    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self._syscalls = {each.number: each for each in syscalls(architecture)}
        self._threads: dict[int, Thread] = {}
        self._running: dict[int, Call] = {}  # the calls whose return is awaited
        self._is_ending = False
        self._first = 0

    def is_outsider(self, process: int) -> bool:
        """Whether it is a live process that the command didn't start."""
        with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{process}/status", "rb") as status:
            return {f"TracerPid:\t{os.getpid()}\n".encode(), b"State:\tZ (zombie)\n"}.isdisjoint(status)
        return False

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Raises OSError, with nothing run, if the system forbids tracing or filtering."""
        (await_tracer, tell_traced), (await_filter, tell_failure) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.close(tell_traced)
                if os.read(await_tracer, 1):
                    _become(command, environment, self._architecture, tell_failure)
            finally:
                os._exit(127)
        os.close(tell_failure)
        try:
            libc.call("ptrace", _SEIZE, child, 0, _OPTIONS)
            os.write(tell_traced, b"!")
        finally:
            os.close(tell_traced)
        if code := os.read(await_filter, 1):
            raise libc.failure(code[0])
        self._first = child
        self._threads[child] = Thread(child, self._architecture)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each thread's memory takes a descriptor

    def send(self, number: int) -> None:
        """A signal, to the command's own process."""
        if self._first in self._threads:
            os.kill(self._first, number)

    def end_all(self) -> None:
        self._is_ending = True
        for thread in self._threads:
            with suppress(ProcessLookupError):
                os.kill(thread, signal.SIGKILL)

    def run(self, handlers: Mapping[str, Handler]) -> int:
        """Returns the command's exit status as a shell gives it, once none of its processes is left."""
        signal.signal(signal.SIGALRM, lambda *_: self.end_all())
        exit_status = 0
        while True:
            try:
                id_, status = os.waitpid(-1, _ALL_CHILDREN)
            except ChildProcessError:
                return exit_status if exit_status >= 0 else 128 - exit_status
            if os.WIFSTOPPED(status):
                with suppress(ProcessLookupError):  # it was killed meanwhile
                    self._resume(id_, status, handlers)
                continue
            self._forget(id_)
            if id_ == self._first:
                exit_status = os.waitstatus_to_exitcode(status)
                signal.alarm(_SECONDS_FOR_STRAGGLERS)

    def _resume(self, id_: int, status: int, handlers: Mapping[str, Handler]) -> None:
        event, number = status >> 16, os.WSTOPSIG(status)
        if id_ not in self._threads:
            self._threads[id_] = Thread(id_, self._architecture)
        request, delivered = _CONTINUE, 0
        if self._is_ending:
            os.kill(id_, signal.SIGKILL)
        elif event == _SECCOMP_EVENT:
            call = Call(self._threads[id_], self._syscalls)
            try:
                handlers[call.syscall.kind](call)
            except OSError as error:
                call.answer(-(error.errno or errno.EIO))
            if call.start():
                self._running[id_], request = call, _CONTINUE_TO_RETURN
        elif number == _RETURN_SIGNAL:
            self._running.pop(id_).finish()
        elif event == _EXEC_EVENT:  # its memory is new, and it has taken the id of its process
            former = ctypes.c_ulong()
            libc.call("ptrace", _GET_EVENT, id_, 0, ctypes.byref(former))
            if former.value != id_:
                self._forget(former.value)
            self._threads[id_].close()
            self._running.pop(id_, None)
        elif event == _STOP_EVENT and number != signal.SIGTRAP:  # Ctrl-Z
            request = _LISTEN
        elif not event:
            delivered = number
        libc.call("ptrace", request, id_, 0, delivered)

    def _forget(self, id_: int) -> None:
        self._running.pop(id_, None)
        if thread := self._threads.pop(id_, None):
            thread.close()


def _become(command: Sequence[str], environment: Mapping[str, str], architecture: Architecture, failures: int) -> None:
    try:
        seccomp.install(architecture)
    except OSError as error:
        os.write(failures, bytes([error.errno or errno.EPERM]))
        return
    os.close(failures)
    try:
        os.execve(command[0], list(command), environment)
    except OSError as error:
        os.write(2, os.fsencode(f"{command[0]}: {error.strerror}\n"))
