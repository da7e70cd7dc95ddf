"""The file system as a trial sees it: the real one, with the trial's own changes laid over it.

Names live here, in memory. What a name stands for is a real file, or a numbered one in the scratch folder. So renaming
or deleting a folder of any size touches no disk, and a file is copied only when it is about to be altered.
"""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.protocol import Change

SHARED_MEMORY = "/dev/shm"
_MAX_NAME = 255


class Refused(OSError):
    """An effect that can be neither allowed nor redirected. Its text completes "the trial refused ..."."""

    def __init__(self, what: str) -> None:
        super().__init__(errno.EACCES, what)


@dataclass(eq=False, slots=True)
class Entry:
    """A file, a folder or a link. `location` is where the kernel finds it."""

    parent: Entry | None
    name: str
    location: str
    kind: int  # `stat.S_IFDIR` and the like, or 0 while the kernel is yet to make it
    is_scratch: bool = False
    changes: dict[str, Entry | None] = field(default_factory=dict)  # in a folder; None is a deleted name
    changed_at: int = 0
    listing: dict[str, tuple[int, int]] | None = None  # the names that the folder has ever had, with inode and kind

    @property
    def is_folder(self) -> bool:
        return self.kind == stat.S_IFDIR

    @property
    def path(self) -> str:
        return os.path.join(self.parent.path, self.name) if self.parent else "/"

    def holds(self, other: Entry) -> bool:
        return other is self or (other.parent is not None and self.holds(other.parent))


class Overlay:
    def __init__(self, scratch: str, shared_memory: str) -> None:
        self.root = Entry(None, "", "/", stat.S_IFDIR)
        self.version = 0  # rises whenever a path through folders may come to lead elsewhere
        self._scratch, self._shared_memory = os.path.join(scratch, ""), os.path.join(shared_memory, "")
        self._numbers = itertools.count()
        self._by_location = {"/": self.root}  # every folder that was seen, and every other entry that was changed
        self._created: set[str] = set()

    def child(self, folder: Entry, name: str) -> Entry | None:
        if name in folder.changes:
            return folder.changes[name]
        return self._on_disk(folder, name)

    def at_location(self, location: str) -> Entry | None:
        """What a path that the kernel gives, such as a working directory, stands for."""
        if entry := self._by_location.get(location):
            return entry
        folder, name = os.path.split(location)
        parent = self.at_location(folder) if folder != location else None
        return parent and self._on_disk(parent, name)

    def _on_disk(self, folder: Entry, name: str) -> Entry | None:
        location = f"{folder.location}/{name}" if folder.parent else f"/{name}"
        if entry := self._by_location.get(location):
            return entry
        try:
            kind = stat.S_IFMT(os.lstat(location).st_mode)
        except FileNotFoundError:
            return None
        entry = Entry(folder, name, location, kind, location.startswith((self._scratch, self._shared_memory)))
        if entry.is_folder and not location.startswith("/proc/"):
            self._by_location[location] = entry
        return entry

    def names(self, folder: Entry, start: int = 0) -> Iterator[tuple[int, str, int, int]]:
        """The position, name, inode and kind of each entry. Positions stay the same while entries come and go."""
        if folder.listing is None:
            dots = {".": folder, "..": folder.parent or folder}
            folder.listing = {name: (os.lstat(each.location).st_ino, stat.S_IFDIR) for name, each in dots.items()}
            folder.listing |= {each.name: (each.inode(), _kind(each)) for each in os.scandir(folder.location)}
            folder.listing |= dict.fromkeys(folder.changes, (0, 0))
        for position, (name, details) in itertools.islice(enumerate(folder.listing.items()), start, None):
            if name not in folder.changes:
                yield position, name, *details
            elif (entry := folder.changes[name]) and os.path.lexists(entry.location):
                found = os.lstat(entry.location)
                yield position, name, found.st_ino, stat.S_IFMT(found.st_mode)

    def store_for(self, folder: Entry) -> str:
        is_in_memory = os.path.join(folder.path, "").startswith(f"{SHARED_MEMORY}/")
        return self._shared_memory if is_in_memory else self._scratch

    def reserve(self, folder: Entry, name: str) -> Entry:
        """Names what the kernel is about to make, so that two processes which race for the name meet at one place."""
        self._check_can_change(folder, name)
        entry = Entry(folder, name, self._new_location(folder), 0, is_scratch=True)
        self._put(folder, name, entry)
        return entry

    def settle(self, entry: Entry) -> None:
        """After the kernel has made a reserved entry, or has failed to."""
        assert entry.parent is not None
        try:
            entry.kind = stat.S_IFMT(os.lstat(entry.location).st_mode)
        except FileNotFoundError:
            if entry.parent.changes.get(entry.name) is entry:
                entry.parent.changes[entry.name] = None

    def substitute(self, entry: Entry, location: str) -> None:
        """Shows another file in an entry's place, which doesn't count as the trial's change."""
        assert entry.parent is not None
        self._put(entry.parent, entry.name, Entry(entry.parent, entry.name, location, entry.kind, is_scratch=True))

    def copy_up(self, entry: Entry, keeps_content: bool = True) -> Entry:
        """The trial's own version of a file."""
        if entry.is_scratch:
            return entry
        assert entry.parent is not None
        copy = Entry(entry.parent, entry.name, self._new_location(entry.parent), entry.kind, is_scratch=True)
        try:
            if not keeps_content:
                os.mknod(copy.location)
                shutil.copymode(entry.location, copy.location)
            elif os.lstat(entry.location).st_size > shutil.disk_usage(os.path.dirname(copy.location)).free / 2:
                raise libc.failure(errno.ENOSPC)
            else:
                shutil.copy2(entry.location, copy.location, follow_symlinks=False)
        except OSError as error:
            raise Refused(f"a write to {entry.path}, which can't be copied: {error.strerror or error}") from error
        self._put(entry.parent, entry.name, copy, is_renaming=False)
        return copy

    def remove(self, entry: Entry, as_folder: bool) -> None:
        self._check_can_remove(entry, as_folder)
        assert entry.parent is not None
        self._put(entry.parent, entry.name, None)
        self._discard(entry)

    def rename(self, entry: Entry, folder: Entry, name: str, exchanges: bool = False) -> None:
        other, old_folder, old_name = self.child(folder, name), entry.parent, entry.name
        if other and other.location == entry.location:
            return
        if old_folder is None or entry.holds(folder) or (other and exchanges and other.holds(entry)):
            raise libc.failure(errno.EINVAL)
        self._check_can_change(old_folder, old_name)
        self._check_can_change(folder, name)
        if other and not exchanges:
            self._check_can_remove(other, entry.is_folder)
            self._discard(other)
        self._put(old_folder, old_name, other if exchanges else None)
        self._put(folder, name, entry)

    def _check_can_change(self, folder: Entry, name: str) -> None:
        if folder.path.split("/")[1] in ("proc", "sys"):
            raise libc.failure(errno.EPERM)
        if len(os.fsencode(name)) > _MAX_NAME:
            raise libc.failure(errno.ENAMETOOLONG)
        if folder.parent and self.child(folder.parent, folder.name) is not folder:
            raise libc.failure(errno.ENOENT)  # it was deleted while open
        check_is_writable(folder)

    def _check_can_remove(self, entry: Entry, as_folder: bool) -> None:
        if entry.parent is None:
            raise libc.failure(errno.EBUSY)
        self._check_can_change(entry.parent, entry.name)
        if entry.is_folder != as_folder:
            raise libc.failure(errno.EISDIR if entry.is_folder else errno.ENOTDIR)
        if as_folder and next(self.names(entry, start=2), None):
            raise libc.failure(errno.ENOTEMPTY)

    def _new_location(self, folder: Entry) -> str:
        location = f"{self.store_for(folder)}{next(self._numbers)}"
        self._created.add(location)
        return location

    def _put(self, folder: Entry, name: str, entry: Entry | None, is_renaming: bool = True) -> None:
        if any(each and each.kind in (stat.S_IFDIR, stat.S_IFLNK) for each in (entry, self.child(folder, name))):
            self.version += 1
        folder.changes[name] = entry
        if is_renaming:
            folder.changed_at = time.time_ns()
        if folder.listing is not None:
            folder.listing.setdefault(name, (0, 0))
        if entry:
            entry.parent, entry.name = folder, name
            self._by_location[entry.location] = entry

    def _discard(self, entry: Entry) -> None:
        """Frees the space. The trial may delete its scratch folder, as part of /tmp, but only in its own view."""
        if entry.location in self._created and entry.kind and not entry.is_folder:
            os.unlink(entry.location)
            self._created.remove(entry.location)
            del self._by_location[entry.location]

    def changes(self) -> list[Change]:
        found = []
        for folder in list(self._by_location.values()):
            for name, entry in folder.changes.items() if self._is_reachable(folder) else ():
                path = os.path.join(folder.path, name)
                if entry is None:
                    found += [Change(path, "deleted")] * os.path.lexists(path)
                elif entry.location != path and (entry.location in self._created or not entry.is_scratch):
                    is_new = not os.path.lexists(path)
                    found.append(Change(path, "created" if is_new else "changed", entry.location, entry.is_folder))
        return sorted(found, key=lambda change: change.path)

    def _is_reachable(self, entry: Entry) -> bool:
        if entry.parent is None:
            return True
        return entry.parent.changes.get(entry.name, entry) is entry and self._is_reachable(entry.parent)


def check_is_writable(entry: Entry) -> None:
    """What the user may not write stays an error of the program's own."""
    try:
        libc.call("access", os.fsencode(entry.location), os.W_OK)
    except OSError as error:
        if error.errno != errno.EROFS:  # which may be the barrier's doing
            raise


def _kind(entry: os.DirEntry[str]) -> int:
    """0 leaves the reader to ask."""
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
