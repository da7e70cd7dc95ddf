"""The one file that all processes of a run append to, a line of JSON at a time. torchlint reads it as it grows."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any


class Journal:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)  # now, since the program may empty /tmp

    def write(self, kind: str, **fields: Any) -> None:
        record = json.dumps({"kind": kind, "process": os.getpid(), **fields}, default=vars)
        with suppress(OSError):  # torchlint notices a full disk by itself
            os.write(self._descriptor, f"{record}\n".encode())
