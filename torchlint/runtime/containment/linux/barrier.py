"""Has the kernel refuse this process and its descendants every write outside a few folders, for good.

The supervisor stands behind the barrier too, so that no mistake in redirecting a write can reach a real file.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from torchlint.runtime.containment.linux import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))

_NEW_MOUNT_NAMESPACE, _NEW_USER_NAMESPACE = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18


def erect(writable: Sequence[str]) -> None:
    """Raises OSError if the system has neither means."""
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    try:
        _restrict_with_landlock(writable)
    except OSError:
        _remount_read_only(writable)


def _restrict_with_landlock(writable: Sequence[str]) -> None:
    version = libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    on_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    on_folders = on_files | _REMOVE_AND_MAKE | _REFER * (version >= 2)
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", on_folders), 8, 0)

    def allow(path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        try:
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)

    for folder in writable:
        allow(folder, on_folders)
    for path in ("/proc", "/dev/stdout", "/dev/stderr", *_devices()):
        with suppress(OSError):  # a pipe takes no rule, and needs none
            allow(path, on_files)
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _devices() -> Iterator[str]:
    """Terminals, GPUs and the like, but no disk."""
    for entry in os.scandir("/dev"):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISCHR(mode) or (stat.S_ISDIR(mode) and entry.name != "shm"):
            yield entry.path


def _remount_read_only(writable: Sequence[str]) -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        libc.call("unshare", _NEW_MOUNT_NAMESPACE)
    except PermissionError:
        libc.call("unshare", _NEW_USER_NAMESPACE | _NEW_MOUNT_NAMESPACE)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text, encoding="ascii")
    libc.call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    for folder in map(os.fsencode, writable):
        libc.call("mount", folder, folder, None, _BIND, None)
    for line in mounts:
        point = line.split()[4].decode("unicode_escape").encode("latin-1")  # a space is written \040
        if point != b"/proc" and os.path.exists(point):
            # A user namespace may not drop these flags.
            kept = os.statvfs(point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            with suppress(OSError):  # it lies hidden under another mount, which has its own line
                libc.call("mount", None, point, None, _REMOUNT | _BIND | _READ_ONLY | kept, None)
            if not os.statvfs(point).f_flag & os.ST_RDONLY:
                raise OSError(f"{os.fsdecode(point)} stays writable")
