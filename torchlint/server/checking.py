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
from torchlint.engine.scouting import check_with_a_scout
from torchlint.engine.tasks import FileResult, Task
from torchlint.engine.verdicts import shape_rules
from torchlint.engine.workers import Worker, WorkerError, cores
from torchlint.findings import Finding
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
    result: FileResult  # its findings lack their fixes
    with_fixes: FileResult | None = None
    fixed: FileResult | None = None


class Checker:
    """Its methods wait for the worker, and are for one thread at a time."""

    def __init__(self, editor: EditorSettings) -> None:
        self.editor = editor
        self._worker = Worker(may_fork=False)
        self._scout = Worker(may_fork=False)
        self._checked: dict[Path, Checked] = {}

    def check(self, snapshot: Snapshot, file: OpenFile) -> Checked:
        """The same object as last time, if nothing has changed."""
        self._checked = {path: each for path, each in self._checked.items() if path in snapshot.files}
        last = self._checked.get(file.path)
        settings, complaint = self._settings(file.path, last)
        is_same = last and (last.data, last.settings, last.complaint) == (file.data, settings, complaint)
        if not (last and is_same and snapshot.over_the_disk().agrees_with(last.result.depends_on)):
            result = FileResult(file.path)
            if settings:
                # A scout that finds a fault has only held things up.
                had_a_shape_fault = last and shape_rules(settings) & {each.code for each in last.result.findings}
                task = Task(file.path, settings, skips_fixes=True)
                result = self._run(snapshot, task, with_a_scout=cores() > 1 and not had_a_shape_fault)
            self._checked[file.path] = Checked(file.data, settings, complaint, result)
        return self._checked[file.path]

    def findings_with_fixes(self, snapshot: Snapshot, file: OpenFile) -> list[Finding]:
        checked = self.check(snapshot, file)
        if checked.with_fixes is None and checked.settings and checked.result.findings:
            checked.with_fixes = self._run(snapshot, Task(file.path, checked.settings))
            checked.result.depends_on |= checked.with_fixes.depends_on
        return checked.with_fixes.findings if checked.with_fixes else []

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
        self._scout.close()

    def _run(self, snapshot: Snapshot, task: Task, with_a_scout: bool = False) -> FileResult:
        try:
            if with_a_scout:
                return check_with_a_scout(
                    task, self._worker, self._scout, lambda job: partial(with_unsaved, snapshot.unsaved, job)
                )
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
