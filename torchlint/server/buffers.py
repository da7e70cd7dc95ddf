"""The editor's text, kept up to date. pygls's own documents also break lines at form feeds, which shifts edits."""

from __future__ import annotations

from lsprotocol import types
from pygls.workspace import PositionCodec, TextDocument, Workspace

from torchlint.reports.lsp import code_units
from torchlint.source.document import split_lines


class Buffer(TextDocument):
    def apply_change(self, change: types.TextDocumentContentChangeEvent) -> None:
        text = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):
            start, end = (self._offset(position) for position in (change.range.start, change.range.end))
            text = self.source[:start] + text + self.source[end:]
        super().apply_change(types.TextDocumentContentChangeWholeDocument(text))

    def _offset(self, position: types.Position) -> int:
        lines = split_lines(self.source)
        line = lines[position.line].rstrip("\r\n") if position.line < len(lines) else ""
        return sum(map(len, lines[: position.line])) + index_in(line, position, encoding_name(self.position_codec))


def encoding_name(codec: PositionCodec) -> str:
    return types.PositionEncodingKind(codec.encoding).value


def index_in(line: str, position: types.Position, encoding: str) -> int:
    units = 0
    for index, character in enumerate(line):
        if units >= position.character:
            return index
        units += code_units(character, encoding)
    return len(line)


def adopt_documents(workspace: Workspace) -> None:
    """Makes a Buffer of each document that pygls has just opened."""
    for key, each in workspace.text_documents.items():
        if not isinstance(each, Buffer):
            workspace.text_documents[key] = Buffer(
                each.uri, each.source, each.version, each.language_id, position_codec=each.position_codec
            )
