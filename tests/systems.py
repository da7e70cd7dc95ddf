"""Runs a command as on another kind of Linux system: as an ordinary user, or with some kernel features denied."""

import ctypes
import errno
import json
import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

import pytest

NOBODY = 65534
REPOSITORY = Path(__file__).parents[1]
# Each feature's system calls, on x86_64 and on aarch64.
FEATURES = {"namespaces": [(272, 97), (165, 40)], "landlock": [(444, 444)], "ptrace": [(101, 117)]}
SYSTEMS = {
    "as it is": (False, []),
    "ordinary user": (True, []),
    "root in Docker": (False, ["namespaces"]),
    "ordinary user in Docker": (True, ["namespaces"]),
    "root on an old kernel": (False, ["landlock"]),
    "ordinary user on an old kernel": (True, ["landlock"]),
}

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="trials are contained on Linux")


def launcher(folder, as_ordinary_user, denied):
    """The words to put before a command. The user gets to own `folder`."""
    words = [sys.executable, "-I", __file__, json.dumps([str(folder), as_ordinary_user, denied])]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("this machine can't play that system")
    return words


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), "the call failed")


def _become_nobody(folder, libc):
    """Folders on the way that only root may enter, such as /root, are swapped for open ones in a private namespace."""
    for path in (folder, *folder.rglob("*")):
        os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
    needed = [Path(each).resolve() for each in (sys.prefix, sys.base_prefix, REPOSITORY, folder)]
    closed = sorted({parent for path in needed for parent in path.parents if not parent.stat().st_mode & 1})
    if closed:
        _check(libc.unshare(0x20000))
        _check(libc.mount(None, b"/", None, 1 << 14 | 1 << 18, None))
    for parent in closed:
        children = {parent / path.relative_to(parent).parts[0] for path in needed if parent in path.parents}
        opened = {child: os.open(child, os.O_PATH) for child in children}
        _check(libc.mount(b"tmpfs", bytes(parent), b"tmpfs", 0, b"mode=755"))
        for child, descriptor in opened.items():
            child.mkdir()
            _check(libc.mount(f"/proc/self/fd/{descriptor}".encode(), bytes(child), None, 1 << 12 | 1 << 14, None))
    os.chdir(Path.cwd())
    os.setgroups([])
    os.setresgid(NOBODY, NOBODY, NOBODY)
    os.setresuid(NOBODY, NOBODY, NOBODY)


def _deny(features, libc):
    program = [(0x20, 0, 0, 0)]
    for numbers in (numbers for feature in features for numbers in FEATURES[feature]):
        program += [(0x15, 0, 1, numbers[platform.machine() == "aarch64"]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    _check(libc.prctl(38, 1, 0, 0, 0))
    _check(libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0))


if __name__ == "__main__":
    own_folder, is_ordinary, denied_features = json.loads(sys.argv[1])
    c_library = ctypes.CDLL(None, use_errno=True)
    if is_ordinary and os.geteuid() == 0:
        _become_nobody(Path(own_folder), c_library)
    _deny(denied_features, c_library)
    os.execvp(sys.argv[2], sys.argv[2:])
