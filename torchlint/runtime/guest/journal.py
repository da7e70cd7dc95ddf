"""The one file that all processes of a run append to, a line of JSON at a time. torchlint reads it as it grows."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        self._open()  # now, since the program may empty /tmp

    def write(self, kind: str, **fields: Any) -> None:
        record = json.dumps({"kind": kind, "process": os.getpid(), **fields}, default=vars)
        with suppress(OSError):  # torchlint notices a full disk by itself
            if not self._is_still_open():
                self._open()
            os.write(self._descriptor, f"{record}\n".encode())

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._file = os.fstat(self._descriptor)

    def _is_still_open(self) -> bool:
        """A daemon closes every descriptor, and the number then stands for a file of the program's."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._descriptor), self._file)
        return False
