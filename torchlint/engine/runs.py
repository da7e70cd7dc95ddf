"""A whole run: which files, which of them the cache answers, and writing their fixes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchlint.config.options import UsageError
from torchlint.config.settings import Configuration
from torchlint.engine.cache import Cache
from torchlint.engine.tasks import FileResult, FixMode, Task, can_be_fixed
from torchlint.fixes.writing import write_atomically
from torchlint.source.discovery import find_files

if TYPE_CHECKING:
    from torchlint.engine.parsing_ahead import ParsingAhead

# Wraps the results as they arrive, given how many there will be.
Progress = Callable[[Iterable[FileResult], int], AbstractContextManager[Iterable[FileResult]]]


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
    progress: Progress = field(default=lambda results, _: nullcontext(results))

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
        (result,) = self._run([Task(path, self.configuration.settings(path), data, fix)])
        return result

    def check(self, files: Sequence[Path], fix: FixMode | None = None) -> list[FileResult]:
        """Works out fixes without writing them."""
        cache = Cache(self.cache_folder, self.configuration) if self.cache_folder else None
        results: dict[Path, FileResult] = {}
        with ExitStack() as stack:
            ahead = None
            for file in files:
                if cache and (cached := cache.load(file)) and not (fix and _has_work(cached, fix)):
                    results[file] = _slimmed(cached, fix)
                elif not ahead and not self.stays_in_process:
                    ahead = stack.enter_context(closing(self._parsing_ahead()))
            stale = [file for file in files if file not in results]
            stack.enter_context(ahead.parsing(stale) if ahead else nullcontext())
            if not results:  # else an earlier run has accepted them
                self.configuration.check_selectors(files)
            tasks = [Task(file, self.configuration.settings(file), fix=fix) for file in stale]
            to_come = self._run(tasks) if tasks else None
        if to_come:
            with closing(to_come) as arriving, self.progress(arriving, len(tasks)) as counted:
                for result in counted:
                    if cache:  # at once, so that an interrupted run isn't wasted
                        cache.store(result)
                    results[result.path] = _slimmed(result, fix)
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
        fixed = [path for path, result in results.items() if result.fixed_data is not None]
        changed = {each for path in fixed for each in _looks_at(path)}
        stale = [
            path
            for path, result in results.items()
            if (result.depends_on.keys() - _looks_at(path)) & changed or (result.fixed_data and result.error)
        ]
        for again in self.check(stale):
            results[again.path] = replace(results[again.path], findings=again.findings)
        return list(results.values())

    def _parsing_ahead(self) -> ParsingAhead:
        from torchlint.engine.parsing_ahead import ParsingAhead  # and with it, multiprocessing

        return ParsingAhead(self.cache_folder)

    def _run(self, tasks: Sequence[Task]) -> Generator[FileResult, None, None]:
        from torchlint.engine.scheduling import run_tasks, run_tasks_here  # and with them, all of the analysis

        return run_tasks_here(tasks) if self.stays_in_process else run_tasks(tasks, self.jobs, self.cache_folder)


def _has_work(result: FileResult, mode: FixMode) -> bool:
    return any(mode == "ignore" or can_be_fixed(finding, mode) for finding in result.findings)


def _looks_at(path: Path) -> set[str]:
    return {f"bytes {path}", f"scanned {path}"}


def _slimmed(result: FileResult, mode: FixMode | None) -> FileResult:
    """Thousands of results each name hundreds of places. From here on only fixes need them, and only the files."""
    read = (key for key in result.depends_on if key.startswith(("bytes ", "scanned "))) if mode else ()
    result.depends_on = dict.fromkeys(map(sys.intern, read), "")
    return result
