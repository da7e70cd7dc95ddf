"""Parses the few files of a short run in a child, while this process imports the analysis. Each takes about as long."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from torchlint.engine.workers import Worker, WorkerError
from torchlint.source.workspace import Workspace

_PARSER = "torchlint.source.lower_statements"
_MAX_BYTES = 100_000  # of several files, which the workers would otherwise parse side by side


class ParsingAhead:
    """Made at the first file that the cache can't answer, since the child takes longest to import the parser."""

    def __init__(self, cache: Path | None) -> None:
        self._worker = Worker(cache=cache) if cache and _PARSER not in sys.modules else None
        if self._worker:
            self._worker.start(importing=_PARSER)

    @contextmanager
    def parsing(self, files: Sequence[Path]) -> Iterator[None]:
        """After the block, workers find the files' trees in the cache, or else inherit the parser."""
        if self._worker is None or (len(files) > 1 and sum(map(size_of, files)) > _MAX_BYTES):
            self.close()
            yield
            import_module(_PARSER)
            return
        self._worker.submit(partial(_parse, files))
        yield
        with suppress(WorkerError):  # the check meets the same trouble, and reports it
            self._worker.wait()

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except (OSError, ValueError):
        return 0


def _parse(files: Sequence[Path], workspace: Workspace) -> None:
    for file in files:
        workspace.source(file)
