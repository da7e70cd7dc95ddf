"""One editor's session: when to check, and what has been published."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from torchlint.config.options import Options, UsageError
from torchlint.engine.runs import absolute
from torchlint.reports.pins import notice_text
from torchlint.reports.text import unlinked
from torchlint.server.actions import diagnostic
from torchlint.server.buffers import adopt_documents
from torchlint.server.checking import Checked, Checker
from torchlint.server.hints import Hinter, Wanted
from torchlint.server.settings import SECTION, EditorSettings, FolderSettings, read_settings
from torchlint.server.snapshot import OpenFile, Snapshot
from torchlint.version import __version__

T = TypeVar("T")

DEBOUNCE_SECONDS = 0.15
_ANSWER_SECONDS = 2
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook(notebook="jupyter-notebook")], save=True
)


class Session(LanguageServer):
    def __init__(self, root: Path) -> None:
        super().__init__("torchlint", __version__, notebook_document_sync=_NOTEBOOKS)
        self.root = root
        self.checker = Checker(EditorSettings(FolderSettings(Options(root))))
        self.sent_settings: Any = None  # as initialization options, or with a notification
        self.poll_seconds: float | None = None  # for an editor that doesn't say when files change on disk
        self._thread = ThreadPoolExecutor(1)
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._publisher: asyncio.Task[None] | None = None
        self._configuring: asyncio.Task[None] | None = None
        self._answer_due = 0.0
        self._hinter = Hinter()
        self._hints_wanted: dict[Path, Wanted] = {}
        self._is_published = asyncio.Event()  # for the latest change
        self._changes = 0
        self._published: dict[str, tuple[Checked, int | None]] = {}  # by URI, with the version
        self._complaints: set[str] = set()
        self._complaints_about_settings: set[str] = set()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.workspace, self.root)

    async def in_turn(self, work: Callable[[], T]) -> T:
        """Work that uses the checker runs off the event loop, one piece at a time."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def inlay_hints(self, uri: str) -> list[types.InlayHint]:
        """They wait for the diagnostics, and so for a pause in the typing."""
        while True:
            await self._is_published.wait()
            snapshot, changes = self.snapshot(), self._changes
            if (place := snapshot.find(uri)) is None:
                return []
            file, cell = place
            if self._is_published.is_set():
                hints = await self._hinter.hints(snapshot, file, cell, self._hints_wanted[file.path])
                if changes == self._changes:
                    return hints

    def reconfigure(self) -> None:
        """Diagnostics wait a little for the editor's answer, so that ignored findings don't flash up."""
        if self._configuring:
            self._configuring.cancel()
        self._configuring = asyncio.create_task(self._configure())
        self._answer_due = monotonic() + _ANSWER_SECONDS
        self.changed()

    async def _configure(self) -> None:
        uris = (each.uri for each in self.workspace.folders.values())
        folders = {absolute(path): uri for uri in uris if (path := to_fs_path(uri))}
        answers: Sequence[Any] = ()
        if get_capability(self.client_capabilities, "workspace.configuration"):
            items = [types.ConfigurationItem(uri, SECTION) for uri in (None, *folders.values())]
            with suppress(JsonRpcException):
                # pygls can't take the answer to a request that was cancelled.
                answers = await asyncio.shield(self.workspace_configuration_async(types.ConfigurationParams(items)))
        last, complaints = self.checker.editor, set()

        def read(answered: Any, root: Path, fallback: FolderSettings) -> FolderSettings:
            try:
                return read_settings(self.sent_settings, answered, root)
            except UsageError as error:
                complaints.add(str(error))
                return fallback

        general, *answers = answers or [None]
        own = {folder: each for folder, each in zip(folders, answers, strict=False) if each}
        self.checker.editor = EditorSettings(
            read(general, self.root, last.general),
            {folder: read(each, folder, last.by_folder.get(folder, last.general)) for folder, each in own.items()},
        )
        for complaint in sorted(complaints - self._complaints_about_settings):
            self._tell(complaint)
        self._complaints_about_settings = complaints
        self._answer_due = 0
        self.changed()

    def changed(self, delay: float = 0) -> None:
        adopt_documents(self.workspace)
        self._changes += 1
        self._is_published.clear()
        if self._timer:
            self._timer.cancel()
        delay = max(delay, self._answer_due - monotonic())
        self._timer = asyncio.get_running_loop().call_later(delay, self._wake.set)
        if self._publisher is None or self._publisher.done():
            self._publisher = asyncio.create_task(self._keep_publishing())

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self.checker.close()
        self._hinter.close()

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
        wanted = {}
        for file in sorted(snapshot.files.values(), key=self._is_as_published):  # what is being edited comes first
            checked = await self.in_turn(partial(self.checker.check, snapshot, file))
            if changes != self._changes:
                return  # these ranges may no longer fit the text, and another round is on its way
            self._publish(snapshot, file, checked)
            wanted[file.path] = Wanted(checked.settings, self.checker.editor.of(file.path).hints)
            complaints |= {checked.complaint, f"{file.path.name}: {checked.result.error}" * bool(checked.result.error)}
            notices.update(map(notice_text, checked.result.setup_notices))
        for complaint in sorted(complaints - self._complaints - {""}):
            self._tell(complaint)
        for notice in sorted(notices - self._complaints):
            self._tell(notice, types.MessageType.Warning)
        self._complaints = complaints | notices
        self._hints_wanted = wanted
        self._is_published.set()
        can_refresh = get_capability(self.client_capabilities, "workspace.inlay_hint.refresh_support")
        if self._hinter.drop_outdated(snapshot, wanted) and can_refresh:
            self.workspace_inlay_hint_refresh(None)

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
