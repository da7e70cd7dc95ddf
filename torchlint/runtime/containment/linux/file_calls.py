"""Makes each call that names a file act on the overlay."""

from __future__ import annotations

import errno
import os
import re
import stat
import struct
from contextlib import suppress
from functools import partial

from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.linux.calls import Call
from torchlint.runtime.containment.linux.overlay import Entry, Overlay, Refused, check_is_writable
from torchlint.runtime.containment.linux.paths import WORKING_DIRECTORY, Place, Resolver
from torchlint.runtime.containment.linux.syscalls import Syscall
from torchlint.runtime.containment.linux.tracer import Handler

_NO_FOLLOW, _REMOVE_FOLDER, _FOLLOW = 0x100, 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_OWN_SETTING = re.compile(r"/proc/\d+/.*")  # such as a thread's name
_MODIFIED_AT = {"stat": 88, "statx": 112}  # the offset of the time in each structure
# A merged listing's positions start here, which tells them from the file system's own.
_FIRST_POSITION = 2**30


class FileCalls:
    def __init__(self, overlay: Overlay, resolver: Resolver, lseek: Syscall) -> None:
        self._overlay = overlay
        self._resolver = resolver
        self._lseek = lseek

    def handlers(self) -> dict[str, Handler]:
        return {
            "look": self._look,
            "open": self._open,
            "readlink": self._readlink,
            "getcwd": self._getcwd,
            "list": self._list,
            "alter": self._alter,
            "make": self._make,
            "link": self._link,
            "remove": self._remove,
            "rename": self._rename,
        }

    def _place(self, call: Call, path: str, follows: bool = True) -> Place:
        follows = follows and call.has("path") and not call.integer("flags") & _NO_FOLLOW
        place = self._resolver.resolve(call.thread, call.integer("at", WORKING_DIRECTORY), path, follows)
        if path.endswith("/") and place.entry and not place.entry.is_folder and call.syscall.kind != "make":
            raise libc.failure(errno.ENOTDIR)
        return place

    def _new_place(self, call: Call) -> Place:
        at = call.integer("new_at", WORKING_DIRECTORY)
        return self._resolver.resolve(call.thread, at, call.string("new"), follows=False)

    def _look(self, call: Call) -> None:
        if not (path := _path(call)):
            return  # it is about a descriptor
        place = self._place(call, path + "." * path.endswith("/"))
        if place.is_diverted:
            _redirect(call, place.existing().location)
        if place.entry and place.entry.changed_at and (call.has("stat") or call.has("statx")):
            call.on_return = partial(_show_change, call, place.entry)

    def _open(self, call: Call) -> None:
        flags = call.integer("open_flags", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
        flags &= os.O_NOFOLLOW if flags & os.O_PATH else flags
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        path = _path(call)
        place = self._place(call, path + "." * path.endswith("/"), not (flags & os.O_NOFOLLOW or is_exclusive))
        entry = place.entry
        if entry is None and flags & os.O_CREAT:
            self._create(call, place)
        elif entry and is_exclusive:
            raise libc.failure(errno.EEXIST)
        elif flags & os.O_TMPFILE == os.O_TMPFILE:
            _redirect(call, self._overlay.store_for(place.existing()))
        elif entry and flags & (os.O_ACCMODE | os.O_TRUNC) and _needs_a_copy(entry):
            check_is_writable(entry)
            _redirect(call, self._overlay.copy_up(entry, keeps_content=not flags & os.O_TRUNC).location)
        elif place.is_diverted:
            _redirect(call, place.existing().location)

    def _readlink(self, call: Call) -> None:
        if not (path := _path(call)):
            return
        place = self._place(call, path + "." * path.endswith("/"))
        link = place.entry
        if link and link.kind == stat.S_IFLNK and link.location.startswith("/proc/"):
            if target := self._resolver.target(call.thread, link):
                _fill_buffer(call, os.fsencode(target)[: call.integer("size")])
        elif place.is_diverted:
            _redirect(call, place.existing().location)

    def _getcwd(self, call: Call) -> None:
        folder = self._resolver.opened(call.thread, WORKING_DIRECTORY)
        if folder and folder.path != folder.location:
            if len(path := os.fsencode(folder.path) + b"\0") > call.word("size"):
                raise libc.failure(errno.ERANGE)
            _fill_buffer(call, path)

    def _list(self, call: Call) -> None:
        """Fills the buffer here, and has the kernel keep the position in the descriptor."""
        descriptor = call.integer("at")
        folder = self._resolver.opened(call.thread, descriptor)
        if not (folder and folder.changes):
            return
        with open(f"/proc/{call.thread.id}/fdinfo/{descriptor}", "rb") as info:
            position = int(info.readline().split()[1])
        if position and not _FIRST_POSITION <= position <= _FIRST_POSITION + len(folder.listing or ()):
            return  # the listing began before the folder's first change
        position = position or _FIRST_POSITION
        records = b""
        for index, name, inode, kind in self._overlay.names(folder, position - _FIRST_POSITION):
            record = _directory_record(inode, _FIRST_POSITION + index + 1, kind, os.fsencode(name))
            if len(records) + len(record) > call.integer("size"):
                break
            records, position = records + record, _FIRST_POSITION + index + 1
        call.thread.write(call.word("buffer"), records)
        call.replace(self._lseek, descriptor, position, os.SEEK_SET)
        call.on_return = lambda result: result if result < 0 else len(records)

    def _alter(self, call: Call) -> None:
        """Sizes, modes, owners, times and attributes."""
        path = _path(call)
        descriptor = call.integer("at", WORKING_DIRECTORY)
        entry = self._place(call, path).existing() if path else self._resolver.opened(call.thread, descriptor)
        if entry and entry.is_scratch and "utime" in call.syscall.name:
            entry.changed_at = 0
        if entry is None or (entry.is_scratch and not path):
            return
        if entry.is_scratch:
            _redirect(call, entry.location)
        elif entry.kind not in (stat.S_IFREG, stat.S_IFLNK) or entry.location.startswith(("/proc/", "/sys/")):
            call.answer(0)  # a real folder or device has no copy to keep them on
        elif path:
            _redirect(call, self._overlay.copy_up(entry).location)
        else:
            raise Refused(f"a change to {entry.path}, which was opened for reading")

    def _make(self, call: Call) -> None:
        self._create(call, self._place(call, _path(call)))

    def _create(self, call: Call, place: Place, parameter: str | None = None) -> None:
        if place.entry:
            raise libc.failure(errno.EEXIST)
        _redirect(call, reserve(self._overlay, call, place).location, parameter)

    def _link(self, call: Call) -> None:
        if path := _path(call):
            at, follows = call.integer("at", WORKING_DIRECTORY), bool(call.integer("flags") & _FOLLOW)
            source = self._resolver.resolve(call.thread, at, path, follows).existing()
            if source.is_folder:
                raise libc.failure(errno.EPERM)
            if not source.location.startswith("/proc/"):  # a link to the real file would let writes through to it
                _redirect(call, self._overlay.copy_up(source).location)
        self._create(call, self._new_place(call), "new")

    def _remove(self, call: Call) -> None:
        as_folder = call.syscall.name == "rmdir" or bool(call.integer("remove_flags") & _REMOVE_FOLDER)
        place = self._place(call, _path(call))
        self._overlay.remove(_named_entry(place) if as_folder else place.existing(), as_folder)
        call.answer(0)

    def _rename(self, call: Call) -> None:
        entry, target = _named_entry(self._place(call, _path(call))), self._new_place(call)
        flags = call.integer("rename_flags")
        if target.entry and flags & _NO_REPLACE:
            raise libc.failure(errno.EEXIST)
        if target.entry or flags & _EXCHANGE:
            _named_entry(target)
        self._overlay.rename(entry, target.folder, target.name, exchanges=bool(flags & _EXCHANGE))
        call.answer(0)


def reserve(overlay: Overlay, call: Call, place: Place) -> Entry:
    """The entry that a call is about to make."""
    entry = overlay.reserve(place.folder, place.name)

    def settle(result: int) -> int:
        overlay.settle(entry)
        return result

    call.on_return = settle
    return entry


def _path(call: Call) -> str:
    return call.string("path" if call.has("path") else "link")


def _redirect(call: Call, location: str, parameter: str | None = None) -> None:
    call.point_at(parameter or ("path" if call.has("path") else "link"), os.fsencode(location) + b"\0")


def _named_entry(place: Place) -> Entry:
    if place.name in (".", ".."):
        raise libc.failure(errno.EINVAL)
    return place.existing()


def _needs_a_copy(entry: Entry) -> bool:
    """Before it is opened for writing. Folders and links are left for the kernel to reject, or to follow."""
    if entry.is_scratch or entry.kind in (stat.S_IFDIR, stat.S_IFLNK, stat.S_IFCHR):
        return False
    if _OWN_SETTING.fullmatch(entry.location):
        return False
    if entry.kind != stat.S_IFREG or entry.location.startswith(("/proc/", "/sys/")):
        raise Refused(f"a write to {entry.path}, which is no ordinary file")
    return True


def _show_change(call: Call, folder: Entry, result: int) -> int:
    """Python's importer looks for a new module only if its folder's time has changed."""
    structure = "stat" if call.has("stat") else "statx"
    if result == 0:
        address = call.word(structure) + _MODIFIED_AT[structure]
        with suppress(OSError):  # it was killed meanwhile
            call.thread.write(address, struct.pack("qq", *divmod(folder.changed_at, 10**9)))
    return result


def _fill_buffer(call: Call, data: bytes) -> None:
    call.thread.write(call.word("buffer"), data)
    call.answer(len(data))


def _directory_record(inode: int, next_position: int, kind: int, name: bytes) -> bytes:
    """A `struct linux_dirent64`."""
    size = (19 + len(name) + 8) & ~7
    return (struct.pack("QqHB", inode, next_position, size, kind >> 12) + name).ljust(size, b"\0")
