"""Writes a file without ever losing the original."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: Path, original: bytes, data: bytes) -> None:
    """Keeps the file's mode and any symlink to it. Raises OSError, and then the file is as it was."""
    target = path.resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".torchlint-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(target, name)
        if target.read_bytes() != original:  # as late as can be, since the flush may take long
            raise OSError("it changed while it was being checked")
        Path(name).replace(target)
    finally:
        Path(name).unlink(missing_ok=True)
