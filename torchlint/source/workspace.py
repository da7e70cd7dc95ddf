"""The disk with its files parsed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from torchlint.source.disk import Disk, digest
from torchlint.source.document import Problem, SourceError
from torchlint.source.opening import open_document
from torchlint.source.parsing import Source, parse

_MAX_PARSED_BYTES = 10_000_000  # a tree, with its indexes, takes about thirty times as much
_CRASHES = Problem("too-complex", "the code crashes the parser, most likely because it is nested too deeply")


class Trees(Protocol):
    """Keeps syntax trees beyond one process."""

    def load(self, path: Path, data: bytes) -> Source | None: ...

    def store(self, source: Source) -> None: ...


class _Parsed(NamedTuple):
    digest: str
    source: Source | None

    @property
    def size(self) -> int:
        return len(self.source.document.data) if self.source else 0


class Workspace(Disk):
    """Files that haven't changed stay parsed when it is renewed."""

    def __init__(self, on_parse: Callable[[str | None], None] = lambda _: None, trees: Trees | None = None) -> None:
        """`on_parse` is told the digest of a file before the parser sees it, and None afterwards."""
        super().__init__()
        self.crashers: Collection[str] = ()  # digests of files that the parser must not see
        self._on_parse = on_parse
        self._trees = trees
        self._parsed: OrderedDict[Path, _Parsed] = OrderedDict()
        self._parsed_bytes = 0

    def forget_answers(self) -> None:
        """Keeps the trees, and drops all that was worked out from them under another configuration's specs."""
        for source in filter(None, (each.source for each in self._parsed.values())):
            source.answers.clear()

    def crashers_met(self) -> list[Path]:
        """The files that were looked at, and kept from the parser."""
        read = (asked for asked, answer in self.looked_at.items() if answer in self.crashers) if self.crashers else ()
        return [Path(asked.removeprefix("bytes ")) for asked in read if asked.startswith("bytes ")]

    def source(self, path: Path, partial: bool = False) -> Source | None:
        """A file, or None if it is missing or doesn't parse. With `partial`, some of its cells needn't parse."""
        if path not in self._parsed or self._parsed[path].digest != self.answer(f"bytes {path}"):
            data = self.read(path)
            try:
                self._keep(path, None if data is None else self._parse(path, data))
            except (SourceError, RecursionError):
                self._keep(path, None)
        self._parsed.move_to_end(path)
        source = self._parsed[path].source
        if source and self._trees:  # only what is imported is needed again
            self._trees.store(source)
        return source if source and (partial or not source.problems) else None

    def parse(self, path: Path, data: bytes) -> Source:
        """A file to check, whose `data` may not be what is on disk. Raises SourceError."""
        known = self._parsed[path].source if path in self._parsed else None
        if known and known.document.data == data:
            return known
        source = self._parse(path, data)
        if self._peek(f"bytes {path}") == digest(data):
            self._keep(path, source)
        return source

    def _parse(self, path: Path, data: bytes) -> Source:
        if digest(data) in self.crashers:
            raise SourceError(_CRASHES)
        if self._trees and (source := self._trees.load(path, data)):
            return source
        self._on_parse(digest(data))
        try:
            return parse(open_document(path, data))
        finally:
            self._on_parse(None)

    def _keep(self, path: Path, source: Source | None) -> None:
        if path in self._parsed:
            self._drop(path)
        self._parsed[path] = _Parsed(self._peek(f"bytes {path}"), source)
        self._parsed_bytes += self._parsed[path].size
        while self._parsed_bytes > _MAX_PARSED_BYTES and len(self._parsed) > 1:
            self._drop(next(iter(self._parsed)))

    def _drop(self, path: Path) -> None:
        dropped = self._parsed.pop(path)
        self._parsed_bytes -= dropped.size
        if dropped.source:  # its answers refer back to it, and a worker seldom looks for cycles among old objects
            dropped.source.answers.clear()
