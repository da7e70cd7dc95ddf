"""A whole run: which files, which of them the cache answers, and writing their fixes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchlint.config.options import UsageError
from torchlint.config.settings import Configuration
from torchlint.engine.cache import Cache
from torchlint.engine.files import FileResult, FixMode, Task, is_fixable
from torchlint.engine.workers import run_tasks, run_tasks_here
from torchlint.fixes.applying import write_atomically
from torchlint.source.discovery import find_files


def absolute(path: str | os.PathLike[str]) -> Path:
    """Without `..`, and with symlinks as they were given."""
    return Path(os.path.abspath(path))  # noqa: PTH100


@dataclass(frozen=True)
class Run:
    configuration: Configuration
    cache_folder: Path | None = None
    jobs: int | None = None
    force_exclude: bool = False
    respect_gitignore: bool = True
    stays_in_process: bool = False

    def files(self, paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
        found: set[Path] = set()
        for given in paths:
            path = absolute(given)
            if not os.path.lexists(path):
                raise UsageError(f"{os.fspath(given)}: no such file or directory")
            is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
            if not self.skips(path, is_folder):
                found.update(
                    find_files(path, self.configuration.excludes, self.respect_gitignore) if is_folder else [path]
                )
        return sorted(found)

    def skips(self, named: Path, is_folder: bool = False) -> bool:
        return self.force_exclude and self.configuration.excludes(named, is_folder)

    def check_data(self, path: Path, data: bytes, fix: FixMode | None = None) -> FileResult:
        """Checks `data` as if it were the file at `path`."""
        return self._run([Task(path, self.configuration.settings(path), data, fix)])[0]

    def check(self, files: Sequence[Path], fix: FixMode | None = None) -> list[FileResult]:
        """Works out fixes without writing them."""
        cache = Cache(self.cache_folder) if self.cache_folder else None
        tasks = [Task(file, self.configuration.settings(file), fix=fix) for file in files]
        results = {task.path: result for task in tasks if cache and (result := cache.load(task))}
        pending = [
            task
            for task in tasks
            if task.path not in results or any(is_fixable(each, fix) for each in results[task.path].findings)
        ]
        for task, result in zip(pending, self._run(pending), strict=True):
            results[task.path] = result
            if cache and not result.error and not result.fixed:
                cache.store(task, result)
        return [results[file] for file in files]

    def fix(self, files: Sequence[Path], mode: FixMode) -> list[FileResult]:
        """Writes the fixes, then checks again each file that read one which has changed."""
        results = {result.path: result for result in self.check(files, mode)}
        written: set[Path] = set()
        for path, result in results.items():
            if result.original_data is not None and result.fixed_data is not None and path.resolve() not in written:
                try:
                    write_atomically(path, result.original_data, result.fixed_data)
                    written.add(path.resolve())
                except OSError as error:
                    result.fixed, result.error = [], f"the fixes were not written: {error.strerror or error}"
        changed = {f"bytes {path}" for path, result in results.items() if result.fixed_data is not None}
        stale = [
            path
            for path, result in results.items()
            if (changed - {f"bytes {path}"}) & result.depends_on.keys() or (result.fixed_data and result.error)
        ]
        for again in self.check(stale):
            results[again.path] = replace(results[again.path], findings=again.findings)
        return list(results.values())

    def _run(self, tasks: Sequence[Task]) -> list[FileResult]:
        return run_tasks_here(tasks) if self.stays_in_process else run_tasks(tasks, self.jobs)
