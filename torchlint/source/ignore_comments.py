"""Where a `# torchlint: ignore` comment stands, and which line it is for."""

from __future__ import annotations

import re

from torchlint.source.document import Document

IGNORE = re.compile(r"#\s*torchlint\s*:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]]*)\]?)?", re.IGNORECASE)
_COMMENT_LINES = re.compile(r"(?:#.*\n[ \t\f]*)+(?=[^\s#])")


def line_below(document: Document, comment: int) -> int | None:
    """Other comments may stand between, but no empty line, and not the end of a cell."""
    if document.text[document.line_start(comment) : comment].strip():
        return None
    rest = _COMMENT_LINES.match(document.text, comment, document.cell_at(comment).end)
    return document.line_index(rest.end()) if rest else None


def start_with_its_comment(document: Document, line_start: int) -> int:
    """Where the `ignore` comments start that stand above a line of code and apply to it, or else the line itself."""
    start = above = line_start
    while above > document.cell_at(line_start).start:
        line = document.text[document.line_start(above - 1) : above]
        if not line.lstrip().startswith("#"):
            break
        above -= len(line)
        if (found := IGNORE.match(line.lstrip())) and not found["file"]:
            start = above
    return start
