"""A view of the disk in which every change goes to a scratch folder, and can be read back from there."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Sequence


class Overlay:
    """Takes absolute paths without symlinks. Its own calls must reach the real `os` functions."""

    def __init__(self, root: str, untouched: Sequence[str]) -> None:
        self._root = root
        self._untouched = tuple(os.path.join(os.path.realpath(folder), "") for folder in untouched)
        self._deleted: set[str] = set()  # the real files at and below these are hidden

    def covers(self, path: str) -> bool:
        return not os.path.join(path, "").startswith(self._untouched)

    def _copy(self, path: str) -> str:
        return os.path.join(self._root, path.replace(":", "", os.name == "nt").lstrip(os.sep))

    def _is_hidden(self, path: str) -> bool:
        return any(path == each or path.startswith(each + os.sep) for each in self._deleted)

    def reading(self, path: str) -> str:
        copy = self._copy(path)
        if self._is_hidden(path):
            return copy
        return copy if os.path.lexists(copy) and not (os.path.isdir(copy) and os.path.isdir(path)) else path

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.reading(path))

    def writing(self, path: str, keep: bool) -> str:
        """Where to write. With `keep`, what the file or folder holds is there already."""
        if not self.covers(path):
            return path
        if not os.path.isdir(self.reading(os.path.dirname(path))):
            raise _error(errno.ENOENT, path)
        copy, current = self._copy(path), self.reading(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.isdir(current) and not os.path.islink(current):
            os.makedirs(copy, exist_ok=True)
        elif keep and current != copy and os.path.lexists(current):
            shutil.copy2(current, copy, follow_symlinks=False)
        return copy

    def layers(self, folder: str) -> dict[str, str]:
        """The names in a folder, each with the real folder that holds it."""
        if not os.path.isdir(self.reading(folder)):
            raise _error(errno.ENOTDIR if self.exists(folder) else errno.ENOENT, folder)
        names = {}
        if not self._is_hidden(folder) and os.path.isdir(folder):
            names = {name: folder for name in os.listdir(folder) if os.path.join(folder, name) not in self._deleted}
        copy = self._copy(folder)
        return {**names, **dict.fromkeys(os.listdir(copy) if os.path.isdir(copy) else (), copy)}

    def is_changed(self, folder: str) -> bool:
        inside = folder + os.sep
        return (
            os.path.isdir(self._copy(folder))
            or self._is_hidden(folder)
            or any(each.startswith(inside) for each in self._deleted)
        )

    def delete(self, path: str) -> None:
        """A file, or a folder with all that is in it."""
        if not self.exists(path):
            raise _error(errno.ENOENT, path)
        copy = self._copy(path) if self.covers(path) else path
        if os.path.isdir(copy) and not os.path.islink(copy):
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            os.remove(copy)
        if self.covers(path):
            self._deleted.add(path)

    def rename(self, source: str, target: str) -> None:
        if not self.exists(source):
            raise _error(errno.ENOENT, source)
        if source == target:
            return
        if os.path.isdir(self.reading(target)) and self.layers(target):
            raise _error(errno.ENOTEMPTY, target)
        moved = self._copied_up(source)
        if self.exists(target):
            self.delete(target)
        shutil.move(moved, self.writing(target, keep=False))
        if self.covers(source):
            self._deleted.add(source)

    def _copied_up(self, path: str) -> str:
        copy = self.writing(path, keep=True)
        if self.covers(path) and os.path.isdir(copy) and not os.path.islink(copy):
            for name in self.layers(path):
                self._copied_up(os.path.join(path, name))
        return copy


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)
