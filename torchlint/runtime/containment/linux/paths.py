"""Follows a path through the overlay, as the kernel would through the real file system."""

from __future__ import annotations

import errno
import os
import re
import stat
from dataclasses import dataclass

from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.linux.calls import Thread
from torchlint.runtime.containment.linux.overlay import Entry, Overlay

WORKING_DIRECTORY = -100

_MAX_LINKS = 40
_MAGIC_LINK = re.compile(r"/proc/\d+/(task/\d+/)?(fd/\d+|ns/\w+|map_files/[\w-]+|cwd|root|exe)")
_STANDARD_STREAM = re.compile(r".*/fd/[012]")


@dataclass(slots=True)
class Place:
    """The end of a path. `is_diverted` says that the kernel, given the same path, might end elsewhere."""

    folder: Entry
    name: str
    entry: Entry | None
    is_diverted: bool

    def existing(self) -> Entry:
        if self.entry is None:
            raise libc.failure(errno.ENOENT)
        return self.entry


class Resolver:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._folders: dict[str, tuple[Entry, bool]] = {}  # where absolute paths led, at `_version`
        self._version = -1

    def opened(self, thread: Thread, descriptor: int) -> Entry | None:
        """None for what has no name, such as a pipe."""
        try:
            link = "cwd" if descriptor == WORKING_DIRECTORY else f"fd/{descriptor}"
            return self._overlay.at_location(os.readlink(f"/proc/{thread.id}/{link}"))
        except FileNotFoundError:
            raise libc.failure(errno.EBADF) from None

    def resolve(self, thread: Thread, at: int, path: str, follows: bool) -> Place:
        if not path:
            raise libc.failure(errno.ENOENT)
        if path[0] != "/":
            start = self.opened(thread, at)
            if start is None:
                raise libc.failure(errno.ENOENT)
            return self._walk(thread, start, path.split("/"), follows, False)
        if self._version != self._overlay.version:
            self._folders, self._version = {}, self._overlay.version
        head, _, name = path.rstrip("/").rpartition("/")
        known = self._folders.get(head)
        if known is None:
            place = self._walk(thread, self._overlay.root, [*head.split("/"), "."], True, False)
            known = place.existing(), place.is_diverted
            if not head.startswith(("/proc", "/dev")):  # these differ from one process to the next
                self._folders[head] = known
        return self._walk(thread, known[0], [name], follows, known[1])

    def _walk(self, thread: Thread, folder: Entry, names: list[str], follows: bool, is_diverted: bool) -> Place:
        ahead = [name for name in reversed(names) if name] or ["."]
        links = 0
        while True:
            if not folder.is_folder:
                raise libc.failure(errno.ENOTDIR)
            name = ahead.pop()
            if name in (".", ".."):
                entry: Entry | None = folder if name == "." else folder.parent or folder
                is_diverted = is_diverted or (name == ".." and folder.location != folder.path)
            else:
                entry = self._overlay.child(folder, name)
                is_diverted = is_diverted or name in folder.changes
            if entry and entry.kind == stat.S_IFLNK and (ahead or follows) and (target := self.target(thread, entry)):
                if (links := links + 1) > _MAX_LINKS:
                    raise libc.failure(errno.ELOOP)
                ahead += [name for name in reversed(target.split("/")) if name] or ["."]
                folder = self._overlay.root if target[0] == "/" else folder
            elif not ahead:
                return Place(folder, name, entry, is_diverted)
            elif entry is None:
                raise libc.failure(errno.ENOENT)
            else:
                folder = entry

    def target(self, thread: Thread, link: Entry) -> str | None:
        """None for a link in /proc that only the kernel can follow: to a pipe, a deleted file or a standard stream."""
        if link.location == "/proc/self":
            return str(thread.process())
        if link.location == "/proc/thread-self":
            return f"{thread.process()}/task/{thread.id}"
        target = os.readlink(link.location)
        if not _MAGIC_LINK.fullmatch(link.location):
            return target
        entry = self._overlay.at_location(target)
        if entry is None or (_STANDARD_STREAM.fullmatch(link.location) and not entry.is_scratch):
            return None
        return entry.path
