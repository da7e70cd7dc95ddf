"""Keeps each open file's findings, and works them out again when anything that they rest on has changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from torchlint.config.options import UsageError
from torchlint.config.settings import Configuration, Settings
from torchlint.engine.files import check_file
from torchlint.engine.tasks import FileResult, Task
from torchlint.engine.workers import Worker, WorkerError
from torchlint.server.jobs import with_unsaved
from torchlint.server.settings import EditorSettings
from torchlint.server.snapshot import OpenFile, Snapshot
from torchlint.source.workspace import Workspace

T = TypeVar("T")


@dataclass
class Checked:
    data: bytes
    settings: Settings | None  # None for a file that is left out
    complaint: str  # about the configuration
    result: FileResult
    fixed: FileResult | None = None


class Checker:
    """Its methods wait for the worker, and are for one thread at a time."""

    def __init__(self, editor: EditorSettings) -> None:
        self.editor = editor
        self._worker = Worker(may_fork=False)
        self._checked: dict[Path, Checked] = {}

    def check(self, snapshot: Snapshot, file: OpenFile) -> Checked:
        """The same object as last time, if nothing has changed."""
        self._checked = {path: each for path, each in self._checked.items() if path in snapshot.files}
        last = self._checked.get(file.path)
        settings, complaint = self._settings(file.path, last)
        is_same = last and (last.data, last.settings, last.complaint) == (file.data, settings, complaint)
        if not (last and is_same and snapshot.over_the_disk().agrees_with(last.result.depends_on)):
            result = self._run(snapshot, Task(file.path, settings)) if settings else FileResult(file.path)
            self._checked[file.path] = Checked(file.data, settings, complaint, result)
        return self._checked[file.path]

    def fixed(self, snapshot: Snapshot, file: OpenFile) -> bytes | None:
        """The file after `check --fix`, if that would change it."""
        checked = self.check(snapshot, file)
        if checked.fixed is None and checked.settings:
            checked.fixed = self._run(snapshot, Task(file.path, checked.settings, fix="safe"))
        return checked.fixed.fixed_data if checked.fixed else None

    def ask(self, snapshot: Snapshot, job: Callable[[Workspace], T]) -> T:
        return self._worker.run(partial(with_unsaved, snapshot.unsaved, job))

    def close(self) -> None:
        self._worker.close()

    def _run(self, snapshot: Snapshot, task: Task) -> FileResult:
        try:
            return self.ask(snapshot, partial(check_file, task))
        except WorkerError as error:
            return FileResult(task.path, error=str(error))

    def _settings(self, path: Path, last: Checked | None) -> tuple[Settings | None, str]:
        """While the configuration is broken, as it is while someone edits it, the last good one holds."""
        try:
            configuration = Configuration([self.editor.of(path).options])
            is_left_out = "site-packages" in path.parts or configuration.excludes(path)
            return None if is_left_out else configuration.settings(path), ""
        except UsageError as error:
            return last.settings if last else Configuration(isolated=True).settings(path), str(error)
