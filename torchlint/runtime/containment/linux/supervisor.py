"""The process between torchlint and a trial. It ends with the trial's status, and leaves the trial's effects in a file.

SIGTERM is passed on to the program, and SIGUSR1 ends all of its processes.
"""

from __future__ import annotations

import json
import os
import platform
import signal
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from torchlint.runtime.containment.gateway import Gateway
from torchlint.runtime.containment.linux import barrier, libc
from torchlint.runtime.containment.linux.calls import Call
from torchlint.runtime.containment.linux.file_calls import FileCalls
from torchlint.runtime.containment.linux.overlay import Overlay, Refused
from torchlint.runtime.containment.linux.paths import Resolver
from torchlint.runtime.containment.linux.socket_calls import SocketCalls
from torchlint.runtime.containment.linux.syscalls import NATIVE, syscalls
from torchlint.runtime.containment.linux.tracer import Handler, Tracer
from torchlint.runtime.containment.protocol import Effects, Request


class _Unenforced(Exception):
    pass


def main(request_file: str) -> NoReturn:
    request = Request(**json.loads(Path(request_file).read_text(encoding="utf-8")))
    effects, status = Effects(), 2
    try:
        status = _supervise(request, effects)
    except _Unenforced as reason:
        effects.unenforced = str(reason)
    with suppress(OSError):  # torchlint notices a full disk by itself
        effects.write(request.effects_file)
    os._exit(status)  # the gateway's threads never end


def _supervise(request: Request, effects: Effects) -> int:
    if NATIVE is None:
        raise _Unenforced(f"torchlint doesn't know the system calls of {platform.machine()}")
    try:
        barrier.erect([request.scratch, request.shared_memory])
    except OSError as error:
        raise _Unenforced("it allows neither Landlock nor a mount namespace") from error
    tempfile.tempdir = request.scratch
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    gateway, tracer = Gateway(effects), Tracer(NATIVE)
    try:
        tracer.start(request.command, os.environ | gateway.environment(Path(request.scratch)))
    except OSError as error:
        raise _Unenforced("it doesn't allow ptrace and seccomp") from error
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the program too
    signal.signal(signal.SIGTERM, lambda number, _: tracer.send(number))
    signal.signal(signal.SIGUSR1, lambda *_: tracer.end_all())

    overlay = Overlay(request.scratch, request.shared_memory)
    for path, location in request.replaced.items():
        if entry := overlay.at_location(path):
            overlay.substitute(entry, location)
    resolver = Resolver(overlay)
    lseek = next(each for each in syscalls(NATIVE) if each.name == "lseek")
    handlers: dict[str, Handler] = {
        **FileCalls(overlay, resolver, lseek).handlers(),
        **SocketCalls(overlay, resolver, gateway).handlers(),
        "signal": partial(_signal, tracer),
        "forbidden": _forbidden,
    }
    status = tracer.run({kind: partial(_noting_refusals, each, effects) for kind, each in handlers.items()})
    gateway.finish()
    effects.changes = overlay.changes()
    return status


def _noting_refusals(handler: Handler, effects: Effects, call: Call) -> None:
    try:
        handler(call)
    except Refused as refusal:
        effects.refuse(str(refusal.strerror))
        raise


def _signal(tracer: Tracer, call: Call) -> None:
    """A script's `pkill python` must not end the user's other jobs."""
    target = call.integer("process")  # a negative one is a group, named by its first process
    if call.integer("signal") and target and tracer.is_outsider(abs(target)):
        raise Refused(f"a signal to process {abs(target)}, which is not its own")


def _forbidden(call: Call) -> None:
    raise Refused(f"the system call `{call.syscall.name}`")
