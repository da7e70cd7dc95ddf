"""Remembers each file's findings, with everything on disk that they depended on. Entries are plain JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from torchlint.config.settings import Configuration
from torchlint.engine.cache_store import CacheStore
from torchlint.engine.tasks import FileResult
from torchlint.findings import Finding, Fix, Notice, Step, VersionOrigin
from torchlint.source.disk import Disk
from torchlint.source.document import Edit, Location


class Cache:
    def __init__(self, folder: Path, configuration: Configuration) -> None:
        self._store = CacheStore(folder, ".json")
        self._configuration = configuration
        self._disk = Disk()

    def load(self, path: Path) -> FileResult | None:
        body = self._store.get(path, self._configuration.fingerprint(path))
        if body is None:
            return None
        stored = json.loads(body)
        if not self._disk.agrees_with(stored["depends_on"]):
            return None
        findings = [_finding(each) for each in stored["findings"]]
        result = FileResult(path, findings, stored["notices"], stored["unresolved"], stored["depends_on"])
        result.setup_notices = [Notice(Path(file), row, message) for file, row, message in stored["setup_notices"]]
        result.versions = [
            VersionOrigin(library, allowed, tuple((Path(file), row) for file, row in places))
            for library, allowed, places in stored["versions"]
        ]
        return result

    def store(self, result: FileResult) -> None:
        if result.error or result.fixed or not result.is_repeatable:
            return
        stored = {
            "depends_on": result.depends_on,
            "findings": [asdict(finding) for finding in result.findings],
            "notices": result.notices,
            "unresolved": result.unresolved_imports,
            "versions": [astuple(each) for each in result.versions],
            "setup_notices": [astuple(each) for each in result.setup_notices],
        }
        body = json.dumps(stored, default=str).encode()
        self._store.put(result.path, self._configuration.fingerprint(result.path), body)


def _located(stored: dict[str, Any]) -> dict[str, Any]:
    rebuilt = {key: Location(**stored[key]) for key in ("location", "end_location")}
    return stored | rebuilt | ({"filename": Path(stored["filename"])} if "filename" in stored else {})


def _finding(stored: dict[str, Any]) -> Finding:
    fields = _located(stored)
    fields["trace"] = tuple(Step(**_located(step)) for step in stored["trace"])
    if fix := stored["fix"]:
        fields["fix"] = Fix(fix["applicability"], fix["message"], tuple(Edit(**_located(e)) for e in fix["edits"]))
    return Finding(**fields)
