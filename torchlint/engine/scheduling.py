"""Shares the files of a run out among workers."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from torchlint.engine.files import check_file
from torchlint.engine.parsing_ahead import size_of
from torchlint.engine.scouting import check_with_a_scout
from torchlint.engine.tasks import FileResult, Task
from torchlint.engine.workers import Worker, WorkerError, cores, with_room
from torchlint.library.core.specs import all_packages
from torchlint.source.workspace import Workspace

_MIN_BYTES_FOR_EACH_WORKER = 20_000
_MIN_BYTES_FOR_A_SCOUT = 4_000
_MAX_CHUNK = 8


def run_tasks(tasks: Sequence[Task], jobs: int | None, cache: Path | None) -> Generator[FileResult, None, None]:
    """The results, in the order in which they are ready. Closing the generator ends the workers."""
    all_packages()  # read here once, and not in each worker
    return _results(tasks, jobs, cache)


def _results(tasks: Sequence[Task], jobs: int | None, cache: Path | None) -> Generator[FileResult, None, None]:
    size = sum(len(task.data or b"") or size_of(task.path) for task in tasks)
    if len(tasks) == 1 and (jobs or cores()) > 1 and size >= _MIN_BYTES_FOR_A_SCOUT and not tasks[0].fix:
        yield _with_a_scout(tasks[0], cache)
        return
    count = min(jobs or max(min(cores(), size // _MIN_BYTES_FOR_EACH_WORKER), 1), len(tasks))
    # Neighbours import the same files, so a worker takes several at a time: fewer towards the end, to finish together.
    waiting = deque(tasks)

    def next_chunk() -> deque[Task]:
        size = min(len(waiting) // (4 * count) + 1, _MAX_CHUNK, len(waiting))
        return deque(waiting.popleft() for _ in range(size))

    crashers: set[str] = set()
    with ExitStack() as stack:
        busy = {stack.enter_context(closing(Worker(crashers, cache=cache))): next_chunk() for _ in range(count)}
        for worker, chunk in busy.items():
            worker.submit(partial(check_file, chunk[0]))
        while busy:
            ready = wait([worker.connection for worker in busy])
            for worker in [each for each in busy if each.connection in ready]:
                if result := _outcome(worker, busy[worker][0]):
                    busy[worker].popleft()
                    if chunk := busy.pop(worker) or next_chunk():
                        busy[worker] = chunk
                        worker.submit(partial(check_file, chunk[0]))
                    yield result


def run_tasks_here(tasks: Sequence[Task]) -> Generator[FileResult, None, None]:
    """With no child, and so with no protection from the parser."""
    results: list[FileResult] = []
    workspace = Workspace()
    with_room(lambda: results.extend(check_file(task, workspace) for task in tasks))
    yield from results


def _with_a_scout(task: Task, cache: Path | None) -> FileResult:
    crashers: set[str] = set()
    with closing(Worker(crashers, cache=cache)) as worker, closing(Worker(crashers, cache=cache)) as scout:
        try:
            return check_with_a_scout(task, worker, scout)
        except WorkerError as error:
            return FileResult(task.path, error=str(error))


def _outcome(worker: Worker, task: Task) -> FileResult | None:
    try:
        return worker.result if worker.receive() else None
    except WorkerError as error:
        return FileResult(task.path, error=str(error))
