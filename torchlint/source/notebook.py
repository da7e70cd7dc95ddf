"""A Jupyter notebook as a document: its code cells in order. Edits touch only the JSON of the edited lines."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torchlint.source.document import (
    NEWLINE,
    Cell,
    Document,
    Edit,
    Location,
    Problem,
    SourceError,
    spliced,
    splices,
    split_lines,
)
from torchlint.source.script import undecodable

_LATEST_MINOR_VERSION = 5
_SEPARATORS = re.compile(r"[\s,:]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.IGNORECASE)


class Notebook(Document):
    def __init__(self, path: Path, data: bytes) -> None:
        try:
            self._json = data.decode()
            self._sources = _python_sources(json.loads(self._json.removeprefix("\ufeff")))
        except UnicodeDecodeError as error:
            raise SourceError(undecodable(error, "a notebook must be saved as UTF-8")) from error
        except json.JSONDecodeError as error:
            raise _invalid(f"it is not valid JSON ({error.msg})", Location(error.lineno, error.colno)) from error
        text, cells = "", []
        for number, source in self._sources.items():
            code = _SURROGATE.sub("\ufffd", NEWLINE.sub("\n", source))
            cells.append(Cell(number, len(text), len(text) + len(code)))
            text += code + "\n"
        super().__init__(path, data, text, cells)

    def edited(self, edits: Sequence[tuple[int | None, Edit]]) -> bytes:
        raw, replacements = self._json, []
        by_cell: dict[int | None, list[Edit]] = {}
        for edited_cell, edit in edits:
            by_cell.setdefault(edited_cell, []).append(edit)
        cells = _member(raw, raw.index("{"), "cells")
        for number, (cell, _) in enumerate(_elements(raw, cells[0]), start=1):
            if number in by_cell:
                source = spliced(self._sources[number], splices(self._sources[number], by_cell[number]))
                start, end = _member(raw, cell, "source")
                replacements.append((start, end, _respelled(raw[start:end], source, ascii_only=raw.isascii())))
        return spliced(raw, replacements).encode()

    def in_json(self, number: int, start: Location, end: Location) -> tuple[Location, Location]:
        """Where a stretch of a code cell is spelled in the file."""
        raw, source = self._json, _member(self._json, self._cell_starts[number - 1], "source")
        strings = _elements(raw, source[0]) if raw[source[0]] == "[" else [source]
        spans = [each.span() for first, last in strings for each in _JSON_CHARACTER.finditer(raw, first + 1, last - 1)]
        # The document's text has one character for each line end.
        second_halves = {found.end() - 1 for found in re.finditer("\r\n", self._sources[number])}
        spans = [span for i, span in enumerate(spans) if i not in second_halves]
        first, last = (self.offset(number, each) - self.offset(number, Location(1, 1)) for each in (start, end))
        begin = spans[first][0] if first < len(spans) else spans[-1][1] if spans else source[0]
        return self._locate_in_json(begin), self._locate_in_json(spans[last - 1][1] if last > first else begin)

    @cached_property
    def _cell_starts(self) -> list[int]:
        return [start for start, _ in _elements(self._json, _member(self._json, self._json.index("{"), "cells")[0])]

    @cached_property
    def _json_line_starts(self) -> list[int]:
        return [int(self._json.startswith("\ufeff")), *(found.end() for found in NEWLINE.finditer(self._json))]

    def _locate_in_json(self, offset: int) -> Location:
        row = bisect_right(self._json_line_starts, offset)
        return Location(row, offset - self._json_line_starts[row - 1] + 1)


def _invalid(reason: str, location: Location | None = None) -> SourceError:
    return SourceError(Problem("invalid-notebook", f"not a usable notebook: {reason}", location or Location(1, 1)))


def _python_sources(notebook: Any) -> dict[int, str]:
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        is_old = isinstance(notebook, dict) and "worksheets" in notebook
        raise _invalid("it is in format 3; save it again in Jupyter" if is_old else "it has no list of `cells`")
    if not _language(notebook).lower().startswith(("python", "ipython")):
        return {}
    sources = {}
    for number, cell in enumerate(notebook["cells"], start=1):
        match cell:
            case {"cell_type": "code", "metadata": {"vscode": {"languageId": str(language)}}} if language != "python":
                pass
            case {"cell_type": "code", "source": str(source)}:
                sources[number] = source
            case {"cell_type": "code", "source": list(lines)} if all(isinstance(line, str) for line in lines):
                sources[number] = "".join(lines)
            case {"cell_type": "markdown" | "raw" | "heading"}:
                pass
            case {"cell_type": str(kind)} if kind != "code":
                if not _may_have_new_cell_types(notebook):
                    raise _invalid(f"cell {number} has the type `{kind:.40}`, and not `code`, `markdown` or `raw`")
            case _:
                raise _invalid(f"cell {number} needs a `cell_type`, and text as its `source`")
    return sources


def _may_have_new_cell_types(notebook: dict[str, Any]) -> bool:
    minor = notebook.get("nbformat_minor")
    return isinstance(minor, int) and minor > _LATEST_MINOR_VERSION


def _language(notebook: dict[str, Any]) -> str:
    match notebook.get("metadata"):
        case {"kernelspec": {"language": str(name)}} | {"language_info": {"name": str(name)}} if name:
            return name
    return "python"


def _elements(raw: str, start: int) -> Iterator[tuple[int, int]]:
    """The spans of the items of the JSON array at `start`, or of an object's keys and values in turn."""
    decoder, end = json.JSONDecoder(), start + 1
    while (gap := _SEPARATORS.match(raw, end)) and raw[gap.end()] not in "]}":
        _, end = decoder.raw_decode(raw, gap.end())
        yield gap.end(), end


def _member(raw: str, start: int, key: str) -> tuple[int, int]:
    spans = list(_elements(raw, start))
    return {json.loads(raw[slice(*name)]): value for name, value in zip(spans[::2], spans[1::2], strict=True)}[key]


def _respelled(old: str, source: str, ascii_only: bool) -> str:
    """`source` as JSON, laid out like `old` and with its spelling of every unchanged line."""
    if not old.startswith("["):
        return _string(source, ascii_only)
    spans = list(_elements(old, 0))
    spelled = {json.loads(old[start:end]): old[start:end] for start, end in spans}
    opening, closing = old[: spans[0][0]], old[spans[-1][1] :]
    separator = old[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + opening[1:]
    lines = [spelled.get(line) or _string(line, ascii_only) for line in split_lines(source)]
    return opening + separator.join(lines) + closing


def _string(text: str, ascii_only: bool) -> str:
    return json.dumps(text, ensure_ascii=ascii_only or bool(_SURROGATE.search(text)))
