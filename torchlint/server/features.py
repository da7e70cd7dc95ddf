"""The protocol's messages, and what each one sets off."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]

from torchlint.server.actions import KINDS, code_actions
from torchlint.server.hover import hover_text
from torchlint.server.session import DEBOUNCE_SECONDS, Session
from torchlint.server.settings import SECTION

_POLL_SECONDS = 2
_WATCHED = ("**/*.{py,toml,txt,in,cfg,lock,yml,yaml,json,ipynb}", "**/Pipfile")  # sources, settings and pins
_DELAYS = {
    types.TEXT_DOCUMENT_DID_OPEN: 0,
    types.TEXT_DOCUMENT_DID_CHANGE: DEBOUNCE_SECONDS,
    types.TEXT_DOCUMENT_DID_SAVE: 0,
    types.TEXT_DOCUMENT_DID_CLOSE: 0,
    types.NOTEBOOK_DOCUMENT_DID_OPEN: 0,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE: DEBOUNCE_SECONDS,
    types.NOTEBOOK_DOCUMENT_DID_SAVE: 0,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE: 0,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: DEBOUNCE_SECONDS,
}


def serve() -> None:
    logging.getLogger("pygls").setLevel(logging.ERROR)  # it warns of each request that was answered and then cancelled
    with closing(Session(Path.cwd())) as session:
        # A new interpreter looks for modules in its working directory first, and must not run the project's.
        os.chdir(Path(__file__).anchor)
        for method, delay in _DELAYS.items():
            session.feature(method)(lambda _, delay=delay: session.changed(delay))
        session.feature(types.INITIALIZE)(_initialize)
        session.feature(types.INITIALIZED)(_initialized)
        session.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)(_reconfigure)
        session.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)(lambda _: session.reconfigure())
        session.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
        session.feature(types.TEXT_DOCUMENT_INLAY_HINT)(_inlay_hints)
        session.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions(KINDS))(_code_actions)
        session.start_io()


def _initialize(ls: Session, params: types.InitializeParams) -> None:
    ls.root = Path(ls.workspace.root_path or ls.root)
    if isinstance(params.initialization_options, Mapping):
        ls.sent_settings = params.initialization_options.get(SECTION)


def _initialized(ls: Session, _: types.InitializedParams) -> None:
    ls.reconfigure()
    _watch_files(ls)
    if get_capability(ls.client_capabilities, "workspace.did_change_configuration.dynamic_registration"):
        registration = types.Registration("torchlint-settings", types.WORKSPACE_DID_CHANGE_CONFIGURATION, {})
        ls.client_register_capability(types.RegistrationParams([registration]))


def _watch_files(ls: Session) -> None:
    if get_capability(ls.client_capabilities, "workspace.did_change_watched_files.dynamic_registration"):
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(each) for each in _WATCHED])
        registration = types.Registration("torchlint-files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([registration]))
    else:
        ls.poll_seconds = _POLL_SECONDS


def _reconfigure(ls: Session, params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, Mapping) and SECTION in params.settings:
        ls.sent_settings = params.settings[SECTION]
    ls.reconfigure()


async def _hover(ls: Session, params: types.HoverParams) -> types.Hover | None:
    snapshot = ls.snapshot()
    text = await ls.in_turn(lambda: hover_text(ls.checker, snapshot, params.text_document.uri, params.position))
    formats = get_capability(ls.client_capabilities, "text_document.hover.content_format") or ()
    kind = types.MarkupKind.Markdown if types.MarkupKind.Markdown in formats else types.MarkupKind.PlainText
    return types.Hover(types.MarkupContent(kind, text)) if text else None


async def _inlay_hints(ls: Session, params: types.InlayHintParams) -> list[types.InlayHint]:
    hints = await ls.inlay_hints(params.text_document.uri)
    return [each for each in hints if params.range.start <= each.position <= params.range.end]


async def _code_actions(ls: Session, params: types.CodeActionParams) -> list[types.CodeAction]:
    snapshot = ls.snapshot()
    is_versioned = bool(get_capability(ls.client_capabilities, "workspace.workspace_edit.document_changes"))
    return await ls.in_turn(lambda: list(code_actions(ls.checker, snapshot, params, is_versioned)))
