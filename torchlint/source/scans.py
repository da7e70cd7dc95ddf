"""Searches of a file's bytes, which pick the files that are worth parsing.

A scan is named by text, so that the cache can repeat it on a file that has changed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

IMPORTS = "imports"

_IMPORT = re.compile(rb"import(_module)?\b((?:\\\r?\n|[^\n(])*(?:\([^)]*)?)")
_BEFORE_AN_IMPORT = re.compile(rb"""(?:^|[;:"']|\\n|\xbf|\r)\s*(?:lazy\s+)?(?:from\b\s*([\w.]+)\s*)?$""")
_DOTTED = re.compile(rb"[\w.]+")
_MAX_BEFORE_AN_IMPORT = 200


def for_words(*words: str) -> str:
    """Many times as fast as a pattern with these alternatives."""
    return "words " + "\0".join(words)


def for_pattern(pattern: str) -> str:
    return f"pattern {pattern}"


def found_by(scan: str, text: bytes) -> str:
    """Empty if there is nothing. For `IMPORTS`, the dotted names with spaces between."""
    kind, _, wanted = scan.encode().partition(b" ")
    if kind == b"words":
        return "yes" if any(each in text for each in wanted.split(b"\0")) else ""
    if kind == b"pattern":
        return "yes" if re.search(wanted, text) else ""
    return b" ".join(sorted(set(_imported_modules(text)))).decode()


def _imported_modules(text: bytes) -> Iterator[bytes]:
    """Each dotted name that may be an imported module. It may give too many."""
    for found in _IMPORT.finditer(text):
        before = text[max(found.start() - _MAX_BEFORE_AN_IMPORT, 0) : found.start()].rpartition(b"\n")[2]
        statement = _BEFORE_AN_IMPORT.search(before)
        package = (statement and statement[1]) or b""
        for name in (_DOTTED.findall(found[2]) or [b""]) if statement or found[1] else ():
            parts = [each for each in (package + b"." + name).split(b".") if each]
            yield from (b".".join(parts[: count + 1]) for count in range(len(parts)))
