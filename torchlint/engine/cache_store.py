"""The cache's folder: one entry of each kind for a source file, which counts only if its checksum holds.

The checksum covers the entry, its key and torchlint's own code. So a stale, torn or damaged entry is a miss, and
writers need no lock.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from torchlint.source.disk import digest

_LIBRARIES_THAT_MATTER = ("libcst", "packaging", "pathspec", "poetry_core", "pyyaml", "tomli")
_FOLDERS_THAT_DO_NOT = {"__pycache__", "pages", "cli", "server", "reports", "rehearsal", "diagnosis", "runtime"}


def default_folder() -> Path:
    """Outside the project, so that a cloned repository can't bring its own verdicts."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (it never raises)
    return Path(os.environ.get("TORCHLINT_CACHE_DIR") or Path(home, "torchlint"))


@dataclass(frozen=True)
class CacheStore:
    folder: Path
    suffix: str

    def get(self, path: Path, key: str) -> bytes | None:
        try:
            checksum, _, body = self._entry(path).read_bytes().partition(b"\n")
        except OSError:
            return None
        return body if checksum == _checksum(path, key, body) else None

    def put(self, path: Path, key: str, body: bytes) -> None:
        with suppress(OSError):  # a read-only or full cache only costs time
            self.folder.mkdir(parents=True, exist_ok=True)
            self._entry(path).write_bytes(_checksum(path, key, body) + b"\n" + body)

    def _entry(self, path: Path) -> Path:
        return self.folder / (digest(os.fsencode(path)) + self.suffix)


def _checksum(path: Path, key: str, body: bytes) -> bytes:
    return digest(ascii((_installation(), str(path), key)).encode() + body).encode()


@cache
def _installation() -> str:
    """The engine and all that it uses, and not the version number, which stays the same from one commit to the next."""
    contents = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = sorted(set(subfolders) - _FOLDERS_THAT_DO_NOT)
        for name in sorted(names):  # an editor's lock or swap file may vanish, and pathlib takes twice as long
            with suppress(OSError), open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                contents += [os.fsencode(name), file.read()]
    return " ".join([digest(b"\0".join(contents)), sys.version, *_releases()])


def _releases() -> list[str]:
    """From the names of the metadata's folders. Importing `importlib.metadata` would add a sixth to a cached run."""
    homes = {Path(spec.origin).parents[1] for spec in map(find_spec, _LIBRARIES_THAT_MATTER) if spec and spec.origin}
    installed = sorted(each.name.lower() for home in homes for each in home.glob("*-info"))
    return [name for name in installed if name.partition("-")[0] in _LIBRARIES_THAT_MATTER]
