"""Inlay hints. They have a worker of their own, so that they never hold up diagnostics."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lsprotocol import types

from torchlint.config.settings import Settings
from torchlint.engine.hints.finding import Hint, hints_in
from torchlint.engine.workers import Worker, WorkerError
from torchlint.reports.lsp import code_units
from torchlint.reports.text import printable
from torchlint.server.jobs import in_the_background, with_unsaved
from torchlint.server.settings import HintKinds
from torchlint.server.snapshot import OpenFile, Snapshot


@dataclass(frozen=True)
class Wanted:
    """The settings that a file's hints are made with."""

    settings: Settings | None  # None for a file that is left out
    kinds: HintKinds


@dataclass(frozen=True)
class _Found:
    settings: Settings
    hints: Sequence[Hint]
    depends_on: Mapping[str, str]


@dataclass(frozen=True)
class _Shown:
    version: int | None
    wanted: Wanted
    found: _Found | None


class Hinter:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._worker = Worker(may_fork=False)
        self._found: dict[Path, _Found] = {}
        self._shown: dict[str, _Shown] = {}  # by URI

    async def hints(
        self, snapshot: Snapshot, file: OpenFile, cell: int | None, wanted: Wanted
    ) -> list[types.InlayHint]:
        found = None
        if wanted.settings and any(wanted.kinds):
            work = partial(self._find, snapshot, file.path, wanted.settings)
            found = await asyncio.get_running_loop().run_in_executor(self._thread, work)
        part = file.parts[cell]
        self._shown[part.uri] = _Shown(part.version, wanted, found)
        own = [each for each in found.hints if each.cell == cell] if found else []
        return list(_labelled(own, wanted.kinds, snapshot, file.path))

    def drop_outdated(self, snapshot: Snapshot, wanted: Mapping[Path, Wanted]) -> bool:
        """Whether the editor shows old hints for text that hasn't changed, and so won't ask for them again."""
        now, shown, self._shown = snapshot.over_the_disk(), self._shown, {}
        is_outdated = False
        for file in snapshot.files.values():
            for part in file.parts.values():
                if (last := shown.get(part.uri)) and last.version == part.version:
                    if last.wanted == wanted[file.path] and (not last.found or now.agrees_with(last.found.depends_on)):
                        self._shown[part.uri] = last
                    else:
                        is_outdated = True
        return is_outdated

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._worker.close()

    def _find(self, snapshot: Snapshot, path: Path, settings: Settings) -> _Found:
        self._found = {path: each for path, each in self._found.items() if path in snapshot.files}
        last = self._found.get(path)
        if not (last and last.settings == settings and snapshot.over_the_disk().agrees_with(last.depends_on)):
            job = partial(with_unsaved, snapshot.unsaved, partial(hints_in, path, settings))
            try:
                self._found[path] = _Found(settings, *self._worker.run(partial(in_the_background, job)))
            except WorkerError as error:  # to the editor's log: it would be a notification at each keystroke
                logging.error("no inlay hints for %s: %s", path, error)
                return _Found(settings, [], {})
        return self._found[path]


def _labelled(hints: Sequence[Hint], kinds: HintKinds, snapshot: Snapshot, path: Path) -> Iterator[types.InlayHint]:
    for hint in hints:
        if label := " ".join(filter(None, (hint.shape * kinds.shapes, hint.device * kinds.devices))):
            column = code_units(snapshot.text_before(path, hint.cell, hint.location), snapshot.encoding)
            position = types.Position(hint.location.row - 1, column)
            yield types.InlayHint(position, f": {printable(label)}", types.InlayHintKind.Type)
