"""One editor's session: when to check, and what has been published."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from torchlint.config.options import UsageError, read_options
from torchlint.reports.pins import notice_text
from torchlint.reports.text import unlinked
from torchlint.server.actions import diagnostic
from torchlint.server.buffers import adopt_documents
from torchlint.server.checking import Checked, Checker
from torchlint.server.snapshot import OpenFile, Snapshot
from torchlint.version import __version__

T = TypeVar("T")

DEBOUNCE_SECONDS = 0.15
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook(notebook="jupyter-notebook")], save=True
)


class Session(LanguageServer):
    def __init__(self, root: Path) -> None:
        super().__init__("torchlint", __version__, notebook_document_sync=_NOTEBOOKS)
        self.root = root
        self.checker = Checker()
        self.poll_seconds: float | None = None  # for an editor that doesn't say when files change on disk
        self._thread = ThreadPoolExecutor(1)
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._publisher: asyncio.Task[None] | None = None
        self._changes = 0
        self._published: dict[str, tuple[Checked, int | None]] = {}  # by URI, with the version
        self._complaints: set[str] = set()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.workspace, self.root)

    async def in_turn(self, work: Callable[[], T]) -> T:
        """Work that uses the checker runs off the event loop, one piece at a time."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def configure(self, table: Any) -> None:
        """The editor's settings have the keys of a configuration file, and override it."""
        try:
            if table and not isinstance(table, dict):
                raise UsageError("editor settings: `torchlint` must be a table")
            options = read_options(table or {}, self.root, "editor settings")
            options.check_selectors()
            self.checker.overrides = [options]
        except UsageError as error:
            self._tell(str(error))

    def changed(self, delay: float = 0) -> None:
        adopt_documents(self.workspace)
        self._changes += 1
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._wake.set)
        if self._publisher is None or self._publisher.done():
            self._publisher = asyncio.create_task(self._keep_publishing())

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self.checker.close()

    async def _keep_publishing(self) -> None:
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._wake.wait(), self.poll_seconds)
            self._wake.clear()
            await self._refresh()

    async def _refresh(self) -> None:
        snapshot, changes = self.snapshot(), self._changes
        for uri in [uri for uri in self._published if snapshot.find(uri) is None]:
            del self._published[uri]
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        complaints: set[str] = set()
        notices: set[str] = set()
        for file in sorted(snapshot.files.values(), key=self._is_as_published):  # what is being edited comes first
            checked = await self.in_turn(partial(self.checker.check, snapshot, file))
            if changes != self._changes:
                return  # these ranges may no longer fit the text, and another round is on its way
            self._publish(snapshot, file, checked)
            complaints |= {checked.complaint, f"{file.path.name}: {checked.result.error}" * bool(checked.result.error)}
            notices.update(map(notice_text, checked.result.pin_notices))
        for complaint in sorted(complaints - self._complaints - {""}):
            self._tell(complaint)
        for notice in sorted(notices - self._complaints):
            self._tell(notice, types.MessageType.Warning)
        self._complaints = complaints | notices

    def _is_as_published(self, file: OpenFile) -> bool:
        parts = file.parts.values()
        return all(part.uri in self._published and self._published[part.uri][1] == part.version for part in parts)

    def _publish(self, snapshot: Snapshot, file: OpenFile, checked: Checked) -> None:
        for cell, part in file.parts.items():
            last, version = self._published.get(part.uri, (None, None))
            if last is not checked or version != part.version:
                self._published[part.uri] = checked, part.version
                # A finding about a whole notebook has no cell, and goes on the first.
                cells = (cell, None) if cell == next(iter(file.parts)) else (cell,)
                own = [diagnostic(snapshot, each) for each in checked.result.findings if each.cell in cells]
                self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(part.uri, own, part.version))

    def _tell(self, message: str, kind: types.MessageType = types.MessageType.Error) -> None:
        self.window_show_message(types.ShowMessageParams(kind, f"torchlint: {unlinked(message)}"))
