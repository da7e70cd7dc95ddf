"""The functions that `torchlint` exports. They start no process unless asked to, since the caller may have threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchlint.config.options import read_options
from torchlint.config.settings import Configuration
from torchlint.engine.runs import Run, absolute
from torchlint.engine.tasks import FileResult, FixMode
from torchlint.findings import Finding
from torchlint.source.script import encoding_of

StrPath = str | os.PathLike[str]

_ONE_AT_A_TIME = threading.RLock()  # a configuration's libraries and plugins are in force for the whole process


class InternalError(Exception):
    """torchlint itself, or a plugin, failed on a file."""


def check(
    paths: StrPath | Iterable[StrPath],
    *,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    config: StrPath | None = None,
    jobs: int = 1,
) -> list[Finding]:
    """The findings of `torchlint check` for these files and folders. Raises UsageError as the command exits 2."""
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    return check_with(_configuration(select, ignore, config), named, jobs)


def check_source(
    source: str,
    filename: StrPath = "script.py",
    *,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    config: StrPath | None = None,
) -> list[Finding]:
    """The findings for text as if it were saved as `filename`, which decides its imports, pins and configuration."""
    return _check_text(source, filename, _configuration(select, ignore, config), None).findings


def fix_source(
    source: str,
    filename: StrPath = "script.py",
    *,
    unsafe: bool = False,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    config: StrPath | None = None,
) -> str:
    """The text with its safe fixes applied, and with `unsafe` the others too. No file is written."""
    return fix_with(_configuration(select, ignore, config), source, filename, unsafe)


def check_with(configuration: Configuration, paths: Iterable[StrPath], jobs: int = 1) -> list[Finding]:
    run = Run(configuration, jobs=jobs, stays_in_process=jobs == 1)
    with _ONE_AT_A_TIME:
        return [finding for result in run.check(run.files(paths)) for finding in _checked(result).findings]


def fix_with(configuration: Configuration, source: str, filename: StrPath, unsafe: bool) -> str:
    result = _check_text(source, filename, configuration, "unsafe" if unsafe else "safe")
    return source if result.fixed_data is None else result.fixed_data.decode(encoding_of(source))


def _check_text(source: str, filename: StrPath, configuration: Configuration, fix: FixMode | None) -> FileResult:
    data = source.encode(encoding_of(source), "backslashreplace")
    with _ONE_AT_A_TIME:
        return _checked(Run(configuration, stays_in_process=True).check_data(absolute(filename), data, fix))


def _configuration(select: Sequence[str] | None, ignore: Sequence[str], config: StrPath | None) -> Configuration:
    table = {"ignore": ignore} if select is None else {"select": select, "ignore": ignore}
    return Configuration([read_options(table, Path.cwd(), "")], Path(config) if config else None)


def _checked(result: FileResult) -> FileResult:
    if result.error:
        raise InternalError(f"{result.path}: {result.error}")
    return result
