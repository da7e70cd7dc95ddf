"""Every look at the disk during an analysis goes through here, so that the cache knows what a result depended on."""

from __future__ import annotations

import hashlib
import os
from collections import OrderedDict
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from torchlint.source.document import SourceError
from torchlint.source.parsing import Source, open_document, parse

_MAX_PARSED_BYTES = 16_000_000


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


class Workspace:
    """A view of the disk that doesn't change. Make a new one after files are written."""

    def __init__(self) -> None:
        self.looked_at: dict[str, str] = {}
        self._answers: dict[str, str] = {}
        self._parsed: OrderedDict[Path, Source | None] = OrderedDict()
        self._parsed_bytes = 0

    def answer(self, question: str) -> str:
        """`question` is a word and a path: its `kind`, the digest of its `bytes`, or patterns for a folder's names."""
        if question not in self._answers:
            word, _, path = question.partition(" ")
            self._answers[question] = _ask(word, path)
        self.looked_at[question] = self._answers[question]
        return self._answers[question]

    def is_file(self, path: Path) -> bool:
        return self.answer(f"kind {path}") == "file"

    def is_folder(self, path: Path) -> bool:
        return self.answer(f"kind {path}") == "folder"

    def matching(self, folder: Path, patterns: Sequence[str]) -> list[str]:
        return [name for name in self.answer(f"{'|'.join(patterns)} {folder}").split("/") if name]

    def read(self, path: Path) -> bytes | None:
        data = _read(str(path))
        question = f"bytes {path}"
        self.looked_at[question] = self._answers[question] = "" if data is None else digest(data)
        return data

    def project_folders(self, file: Path) -> list[Path]:
        """The file's ancestors, up to the repository's root where there is one."""
        folders = []
        for folder in file.parents:
            folders.append(folder)
            if self.answer(f"kind {folder / '.git'}"):
                break
        return folders

    def source(self, path: Path, partial: bool = False) -> Source | None:
        """A file, or None if it is missing or doesn't parse. With `partial`, some of its cells needn't parse."""
        if path in self._parsed:
            self.answer(f"bytes {path}")
        else:
            data = self.read(path)
            try:
                self._keep(path, None if data is None else parse(open_document(path, data)))
            except (SourceError, RecursionError):
                self._keep(path, None)
        self._parsed.move_to_end(path)
        source = self._parsed[path]
        return source if source and (partial or not source.problems) else None

    def parse(self, path: Path, data: bytes) -> Source:
        """A file to check, whose `data` may not be what is on disk. Raises SourceError."""
        known = self._parsed.get(path)
        if known and known.document.data == data:
            return known
        source = parse(open_document(path, data))
        if path not in self._parsed and self._answers.get(f"bytes {path}", _ask("bytes", str(path))) == digest(data):
            self._keep(path, source)
        return source

    def _keep(self, path: Path, source: Source | None) -> None:
        self._parsed[path] = source
        self._parsed_bytes += len(source.document.data) if source else 0
        while self._parsed_bytes > _MAX_PARSED_BYTES and len(self._parsed) > 1:
            _, evicted = self._parsed.popitem(last=False)
            self._parsed_bytes -= len(evicted.document.data) if evicted else 0


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if Path(path).is_file() else None
    except (OSError, ValueError):
        return None


def _ask(word: str, path: str) -> str:
    if word == "bytes":
        data = _read(path)
        return "" if data is None else digest(data)
    if word == "kind":
        return "file" if os.path.isfile(path) else "folder" if os.path.isdir(path) else ""  # noqa: PTH112, PTH113
    try:
        names = sorted(child.name for child in Path(path).iterdir())
    except OSError:
        return ""
    return "/".join(name for name in names if any(fnmatch(name, pattern) for pattern in word.split("|")))
