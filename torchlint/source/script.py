"""A Python file, decoded as Python decodes it."""

from __future__ import annotations

import codecs
import io
import re
import tokenize
from collections.abc import Sequence
from pathlib import Path

from torchlint.source.document import NEWLINE, Cell, Document, Edit, Location, Problem, SourceError, splices


class Script(Document):
    def __init__(self, path: Path, data: bytes) -> None:
        self._body = data.removeprefix(codecs.BOM_UTF8)
        try:
            self._encoding = _declared_encoding(data)
            self._decoded = self._body.decode(self._encoding)
        except UnicodeDecodeError as error:
            raise SourceError(undecodable(error, "save it as UTF-8, or declare its encoding")) from error
        except (SyntaxError, LookupError, UnicodeError) as error:
            raise SourceError(Problem("unreadable-file", f"the coding declaration is wrong: {error}")) from error
        text = NEWLINE.sub("\n", self._decoded)
        super().__init__(path, data, text, [Cell(None, 0, len(text))])

    def edited(self, edits: Sequence[tuple[int | None, Edit]]) -> bytes:
        # Splicing bytes, not text, keeps the characters that an encoding can spell in two ways.
        pieces, offset, byte = [self.data[: len(self.data) - len(self._body)]], 0, 0
        for start, end, content in splices(self._decoded, [edit for _, edit in edits]):
            kept, dropped = (len(self._decoded[a:b].encode(self._encoding)) for a, b in ((offset, start), (start, end)))
            pieces += [self._body[byte : byte + kept], content.encode(self._encoding)]
            offset, byte = end, byte + kept + dropped
        return b"".join([*pieces, self._body[byte:]])


def _declared_encoding(data: bytes) -> str:
    # `detect_encoding` rejects a bad byte or a NUL in the first two lines without saying where it is, so it gets none.
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    head = mark + re.sub(rb"[^\x01-\x7f]", b"?", b"\n".join(data[len(mark) : 2000].splitlines()[:2]))
    return tokenize.detect_encoding(io.BytesIO(head).readline)[0].removesuffix("-sig")


def encoding_of(text: str) -> str:
    """The encoding in which this text, saved, reads back the same."""
    try:
        return _declared_encoding(text.encode(errors="replace"))
    except SyntaxError:  # `Script` reports it
        return "utf-8"


def undecodable(error: UnicodeDecodeError, remedy: str) -> Problem:
    lines = NEWLINE.split(error.object[: error.start].decode(errors="replace"))
    message = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}: {remedy}"
    return Problem("unreadable-file", message, Location(len(lines), len(lines[-1]) + 1))
