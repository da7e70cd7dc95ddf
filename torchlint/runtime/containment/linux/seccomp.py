"""The filter by which the kernel stops a trial's process at each call that its supervisor must see."""

from __future__ import annotations

import ctypes
import errno
import struct

from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.linux.syscalls import LAST_KNOWN_NUMBER, Architecture, Syscall, syscalls

_FILTER_MODE = 2
_LOAD, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x15, 0x25, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in `struct seccomp_data`
_SET_FILE_FLAGS, _SET_FILE_ATTRIBUTES = 0x40086602, 0x401C5820  # the ioctls of `chattr`


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


_ALLOW = _instruction(_RETURN, 0x7FFF0000)
_TRACE = _instruction(_RETURN, 0x7FF00000)
_NO_SUCH_CALL = _instruction(_RETURN, 0x00050000 | errno.ENOSYS)


def install(architecture: Architecture) -> None:
    """It can't be removed, and every descendant has it. Without a tracer the stopped calls fail."""
    program = [_instruction(_LOAD, _ARCHITECTURE), _instruction(_IF_EQUAL, architecture.audit_code, 1), _NO_SUCH_CALL]
    program += [_instruction(_LOAD, _NUMBER), _instruction(_IF_ABOVE, LAST_KNOWN_NUMBER, 0, 1), _NO_SUCH_CALL]
    for syscall in syscalls(architecture):
        decision = _decision(syscall)
        program += [_instruction(_IF_EQUAL, syscall.number, 0, len(decision)), *decision]
    program.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(program))
    libc.prctl(libc.PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code)))


def _decision(syscall: Syscall) -> list[bytes]:
    """A stop is slow, so the frequent harmless uses of a call are let through here."""

    def load(parameter: str) -> bytes:
        return _instruction(_LOAD, _ARGUMENTS + 8 * syscall.parameters[parameter])

    if syscall.name == "ioctl":
        tests = [_instruction(_IF_EQUAL, _SET_FILE_FLAGS, 2), _instruction(_IF_EQUAL, _SET_FILE_ATTRIBUTES, 1)]
        return [load("request"), *tests, _ALLOW, _TRACE]
    if syscall.name == "sendto":  # with no address, it goes where `connect` was allowed to
        return [load("length"), _instruction(_IF_EQUAL, 0, 0, 1), _ALLOW, _TRACE]
    return [{"absent": _NO_SUCH_CALL, "free": _ALLOW}.get(syscall.kind, _TRACE)]
