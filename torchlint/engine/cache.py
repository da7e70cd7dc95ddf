"""Remembers each file's findings, with everything on disk that they depended on. Entries are plain JSON."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from torchlint.engine.files import FileResult, Task
from torchlint.findings import Finding, Fix, Step
from torchlint.source.document import Edit, Location
from torchlint.source.workspace import Workspace, digest


def default_folder() -> Path:
    """Outside the project, so that a cloned repository can't bring its own verdicts."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (it never raises)
    return Path(os.environ.get("TORCHLINT_CACHE_DIR") or Path(home, "torchlint"))


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._workspace = Workspace()

    def _entry(self, task: Task) -> Path:
        return self._folder / f"{digest(os.fsencode(task.path))}.json"

    def load(self, task: Task) -> FileResult | None:
        try:
            checksum, _, body = self._entry(task).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(task, body):
            return None
        stored = json.loads(body)
        if not self._workspace.agrees_with(stored["depends_on"]):
            return None
        return FileResult(
            task.path,
            [_finding(each) for each in stored["findings"]],
            stored["notices"],
            stored["unresolved"],
            stored["depends_on"],
        )

    def store(self, task: Task, result: FileResult) -> None:
        stored = {
            "depends_on": result.depends_on,
            "findings": [asdict(finding) for finding in result.findings],
            "notices": result.notices,
            "unresolved": result.unresolved_imports,
        }
        body = json.dumps(stored, default=str).encode()
        with suppress(OSError):  # a read-only or full cache only costs time, and a torn write fails its checksum
            self._folder.mkdir(parents=True, exist_ok=True)
            self._entry(task).write_bytes(_checksum(task, body) + b"\n" + body)


def _checksum(task: Task, body: bytes) -> bytes:
    return digest(ascii((_own_code(), task.settings)).encode() + body).encode()


@cache
def _own_code() -> str:
    """Not the version number, which stays the same from one commit to the next."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(b"".join(file.read_bytes() for file in files)) + metadata.version("libcst")


def _located(stored: dict[str, Any]) -> dict[str, Any]:
    rebuilt = {key: Location(**stored[key]) for key in ("location", "end_location")}
    return stored | rebuilt | ({"filename": Path(stored["filename"])} if "filename" in stored else {})


def _finding(stored: dict[str, Any]) -> Finding:
    fields = _located(stored)
    fields["trace"] = tuple(Step(**_located(step)) for step in stored["trace"])
    if fix := stored["fix"]:
        fields["fix"] = Fix(fix["applicability"], fix["message"], tuple(Edit(**_located(e)) for e in fix["edits"]))
    return Finding(**fields)
