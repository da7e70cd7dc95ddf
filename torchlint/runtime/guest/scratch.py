"""Sends a trial's file operations through an `Overlay`. It guards against accidents, and is no sandbox."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import pathlib
import shutil
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import children, publishing
from .listing import Entries, Entry
from .overlay import Overlay
from .patching import when_imported, wrap
from .protocol import Unusable

if TYPE_CHECKING:  # Python 3.8 can't subscript it
    _Function = Callable[..., Any]

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Functions that open a path in native code: module -> function -> the path's position and keyword, and if it writes.
_NATIVE: dict[str, dict[str, tuple[int, str, bool]]] = {
    "torch.serialization": {"save": (1, "f", True), "load": (0, "f", False)},
    "torch.jit": {"save": (1, "f", True), "load": (0, "f", False)},
    "safetensors": {"serialize_file": (1, "filename", True), "safe_open": (0, "filename", False)},
    "sqlite3": {"connect": (0, "database", True)},
    "cv2": {"imwrite": (0, "filename", True), "imread": (0, "filename", False)},
}


def install(folder: str) -> None:
    sys.dont_write_bytecode = True
    # Downloads are kept, or every trial would fetch its models again.
    caches = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")]
    default = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    caches += [os.path.join(default, name) for name in ("huggingface", "torch")]
    untouched = [folder, "/dev", "/proc", "/sys", *filter(None, caches)]
    _Redirector(Overlay(os.path.join(folder, "files"), untouched)).install()
    children.install(folder)
    publishing.turn_off(folder)


class _Redirector:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._inside = threading.local()
        self._folder: tuple[str, str] | None = None  # the real and the seen working directory, where they differ

    def install(self) -> None:
        handlers: dict[str, _Function] = {
            "open": self._os_open,
            "mkdir": self._create,
            "listdir": lambda original, path, given: list(self._overlay.layers(path)),
            "scandir": self._scandir,
            "chdir": self._chdir,
            **dict.fromkeys(("stat", "access"), self._read),
            **dict.fromkeys(("chmod", "utime", "truncate"), self._change),
        }
        for name, handler in handlers.items():
            self._redirect(os, name, handler)
        on_the_link_itself: dict[str, _Function] = {
            **dict.fromkeys(("lstat", "readlink"), self._read),
            "remove": self._remove,
            "unlink": self._remove,
            "rename": self._rename,
            "replace": self._rename,
            "rmdir": self._rmdir,
        }
        for name, handler in on_the_link_itself.items():
            self._redirect(os, name, handler, follows=False)
        self._redirect(shutil, "rmtree", self._rmtree, follows=False)
        self._redirect(builtins, "open", self._open)
        io.open = builtins.open
        wrap(os, "getcwd", self._getcwd)
        for name in ("symlink", "link"):
            wrap(os, name, functools.partial(self._link, name == "link"))
        for name in ("listxattr", "getxattr"):
            self._redirect(os, name, self._read)
        self._redirect(os, "setxattr", self._change)
        for module, functions in _NATIVE.items():
            when_imported(module, functools.partial(self._redirect_native, functions))
        when_imported("tokenizers", lambda module: self._redirect_native({"save": (1, "path", True)}, module.Tokenizer))
        when_imported(
            "torch.jit", lambda module: self._redirect_native({"save": (1, "f", True)}, module.RecursiveScriptModule)
        )
        self._rebind_pathlib()

    def _rebind_pathlib(self) -> None:
        """Before Python 3.11, pathlib keeps its own references to the functions of `os`."""
        accessor = getattr(pathlib, "_NormalAccessor", None)
        for name in vars(accessor) if accessor else ():
            if getattr(getattr(os, name, None), "__wrapped__", None) is getattr(accessor, name):
                setattr(accessor, name, staticmethod(getattr(os, name)))
        if accessor and sys.version_info[:2] == (3, 10):
            accessor.open = staticmethod(io.open)

    def _resolve(self, given: Any, follows: bool = True) -> str:
        path = os.path.join(self._getcwd(os.getcwd), os.fsdecode(given))
        folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
        if follows or name in ("", ".", ".."):
            return os.path.realpath(path)
        return os.path.join(os.path.realpath(folder), name)

    def _guarded(self, action: Callable[[], Any]) -> Any:
        self._inside.is_active = True
        try:
            return action()
        finally:
            self._inside.is_active = False

    def _applies_to(self, path: Any) -> bool:
        return (
            isinstance(path, (str, bytes, os.PathLike))
            and bool(os.fspath(path))
            and not getattr(self._inside, "is_active", False)
        )

    def _redirect(self, owner: Any, name: str, handler: _Function, follows: bool = True) -> None:
        def wrapper(original: _Function, *args: Any, **kwargs: Any) -> Any:
            keyword = next((key for key in ("path", "file", "src") if key in kwargs), None)
            if not args and (keyword or name in ("listdir", "scandir")):
                args = (kwargs.pop(keyword) if keyword else ".",)
            if not args or not self._applies_to(args[0]):
                return original(*args, **kwargs)
            if any(value is not None for key, value in kwargs.items() if key.endswith("dir_fd")):
                if handler == self._read or (name == "open" and not args[1] & _WRITE_FLAGS):
                    return original(*args, **kwargs)
                raise Unusable(f"a trial can't redirect `os.{name}` with a `dir_fd`")
            return self._guarded(lambda: route(original, *args, **kwargs))

        def route(original: _Function, given: Any, *args: Any, **kwargs: Any) -> Any:
            path = self._resolve(given, follows and kwargs.get("follow_symlinks", True))
            is_plain_listing = name in ("listdir", "scandir") and not self._overlay.is_changed(path)
            is_untouched = not self._overlay.covers(path) and handler not in (self._rename, self._chdir)
            if is_plain_listing or (is_untouched and not kwargs.get("opener")):
                return original(path if self._folder else given, *args, **kwargs)
            return handler(original, path, given, *args, **kwargs)

        original = getattr(owner, name, None)
        wrap(owner, name, wrapper)
        for supported in (os.supports_follow_symlinks, os.supports_fd):  # shutil chooses its ways by these
            if original in supported:
                supported.add(getattr(owner, name))

    def _call(self, original: _Function, real: str, path: str, given: Any, *args: Any, **kwargs: Any) -> Any:
        """Errors name the path that the program gave."""
        try:
            return original(given if real == path and not self._folder else real, *args, **kwargs)
        except OSError as error:
            error.filename = os.fspath(given)
            raise

    def _read(self, original: _Function, path: str, *args: Any, **kwargs: Any) -> Any:
        return self._call(original, self._overlay.reading(path), path, *args, **kwargs)

    def _change(self, original: _Function, path: str, *args: Any, **kwargs: Any) -> Any:
        return self._call(original, self._overlay.writing(path, keep=True), path, *args, **kwargs)

    def _create(self, original: _Function, path: str, *args: Any, **kwargs: Any) -> Any:
        if self._overlay.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(args[0]))
        return self._change(original, path, *args, **kwargs)

    def _open(self, original: _Function, path: str, given: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        real = (
            self._overlay.writing(path, keep="w" not in mode)
            if set(mode) & set("wax+")
            else self._overlay.reading(path)
        )
        if kwargs.get("opener"):  # it goes through `os.open` by itself, perhaps with another path
            self._inside.is_active, real = False, path
        return self._call(original, real, path, given, mode, *args, **kwargs)

    def _os_open(self, original: _Function, path: str, given: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        real = self._overlay.writing(path, keep=True) if flags & _WRITE_FLAGS else self._overlay.reading(path)
        return self._call(original, real, path, given, flags, *args, **kwargs)

    def _scandir(self, original: _Function, path: str, given: Any) -> Entries:
        return Entries([Entry(os.fsdecode(given), name) for name in self._overlay.layers(path)])

    def _remove(self, original: _Function, path: str, given: Any, **kwargs: Any) -> None:
        real = self._overlay.reading(path)
        if os.path.isdir(real) and not os.path.islink(real):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(given))
        self._overlay.delete(path)

    def _rmdir(self, original: _Function, path: str, given: Any, **kwargs: Any) -> None:
        if self._overlay.layers(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(given))
        self._overlay.delete(path)

    def _rmtree(
        self, original: _Function, path: str, given: Any, ignore_errors: bool = False, *args: Any, **kwargs: Any
    ) -> None:
        if self._overlay.exists(path) or not ignore_errors:
            self._overlay.delete(path)

    def _rename(self, original: _Function, path: str, given: Any, dst: Any, **kwargs: Any) -> None:
        target = self._resolve(dst, follows=False)
        if self._overlay.covers(path) or self._overlay.covers(target):
            self._overlay.rename(path, target)
        else:
            original(path, target)

    def _link(self, is_hard: bool, original: _Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        def link() -> None:
            path = self._resolve(dst, follows=False)
            if not self._overlay.covers(path):
                original(src, dst, *args, **kwargs)
            elif is_hard:  # a real link would let writes through to the user's file
                self._create(lambda real: shutil.copy2(self._overlay.reading(self._resolve(src)), real), path, dst)
            else:
                target = self._resolve(os.path.join(os.path.dirname(path), os.fsdecode(src)))
                is_file = os.path.isfile(self._overlay.reading(target))
                copy = self._overlay.writing(target, keep=True) if is_file else self._overlay.reading(target)
                self._create(lambda real: original(copy, real), path, dst)

        self._guarded(link) if self._applies_to(dst) else original(src, dst, *args, **kwargs)

    def _chdir(self, original: _Function, path: str, given: Any) -> None:
        real = self._overlay.reading(path)
        original(real)
        self._folder = None if real == path else (os.path.realpath(real), path)

    def _getcwd(self, original: Callable[[], str]) -> str:
        real = original()
        return self._folder[1] if self._folder and self._folder[0] == real else real

    def _redirect_native(self, functions: dict[str, tuple[int, str, bool]], owner: Any) -> None:
        for name, (position, keyword, writes) in functions.items():
            wrap(owner, name, functools.partial(self._native, position, keyword, writes))

    def _native(self, position: int, keyword: str, writes: bool, original: _Function, *args: Any, **kwargs: Any) -> Any:
        given = args[position] if position < len(args) else kwargs.get(keyword)
        if not self._applies_to(given) or str(given).startswith((":memory:", "file:")):
            return original(*args, **kwargs)

        def translate() -> str:
            path = self._resolve(given)
            return self._overlay.writing(path, keep=keyword == "database") if writes else self._overlay.reading(path)

        real = self._guarded(translate)
        if position < len(args):
            return original(*args[:position], real, *args[position + 1 :], **kwargs)
        return original(*args, **{**kwargs, keyword: real})
