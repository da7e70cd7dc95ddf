"""Checks one file on two cores: a scout makes the run for shapes, which seldom finds anything, beside the rest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from torchlint.engine.files import check_file, contents_of
from torchlint.engine.tasks import FileResult, Task
from torchlint.engine.verdicts import has_shape_faults
from torchlint.engine.workers import Job, Worker, WorkerError
from torchlint.source.disk import joined_looks
from torchlint.source.workspace import Workspace


def check_with_a_scout(
    task: Task, worker: Worker, scout: Worker, prepared: Callable[[Job[Any]], Job[Any]] = lambda job: job
) -> FileResult:
    """The result of `check_file`. Raises WorkerError."""
    scout.submit(prepared(partial(_all_clear, task)))
    looked_at: dict[str, str] | None = None
    try:
        result: FileResult = worker.run(prepared(partial(check_file, replace(task, skips_shapes=True))))
    finally:
        with suppress(WorkerError):  # whatever went wrong does so again in the whole check, which reports it
            looked_at = scout.wait()
    if looked_at is not None and (both := joined_looks(result.depends_on, looked_at)) is not None:
        return replace(result, depends_on=both)
    return cast(FileResult, worker.run(prepared(partial(check_file, task))))


def _all_clear(task: Task, workspace: Workspace) -> dict[str, str] | None:
    """What the run for shapes looked at, unless it has anything to report."""
    workspace.looked_at = {}
    source = workspace.parse(task.path, contents_of(task, workspace))
    is_clear = not has_shape_faults(source, workspace, task.settings) and not workspace.crashers_met()
    return workspace.looked_at if is_clear else None
