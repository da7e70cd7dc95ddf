"""Valid Python that libcst rejects, spelled so that it doesn't.

Only punctuation and white space change. The scanner passes over those, so offsets are still those of the original.
"""

import ast
import re
import warnings
from itertools import accumulate

_LONE_BACKSLASH = re.compile(rb"^\\\n|^([ \t]+)(?:\\\n[ \t]*)+", re.MULTILINE)
_TABS = re.compile(rb"^ *\t[ \t]*", re.MULTILINE)
_CLOSING = re.compile(rb"(?:[\s\\)]|#[^\n]*)*")


def respelled(code: str) -> str:
    """Without parentheses around an annotated target, as in `(x): int`, lone backslashes, or tabs beside spaces."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    data = code.encode()  # `ast` counts bytes
    rows = [0, 0, *accumulate(len(line) + 1 for line in data.split(b"\n"))]

    def span(node: ast.expr | ast.stmt) -> range:
        return range(rows[node.lineno] + node.col_offset, rows[node.end_lineno or 0] + (node.end_col_offset or 0))

    dropped: set[int] = set()
    for node in nodes:
        if isinstance(node, ast.AnnAssign) and (closing := _CLOSING.match(data, span(node.target).stop)):
            dropped.update(range(span(node).start, span(node.target).start), range(*closing.span()))
    strings = [span(node) for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr)]
    for found in _LONE_BACKSLASH.finditer(data):
        if not any(found.start() in string for string in strings):
            dropped.update(range(found.start() + len(found[1] or b""), found.end()))  # its indentation counts
    changed = dict.fromkeys(dropped, b"")
    for found in _TABS.finditer(data):
        if not any(found.start() in string for string in strings) and dropped.isdisjoint(range(*found.span())):
            changed |= dict.fromkeys(range(*found.span()), b"") | {found.start(): found[0].expandtabs()}
    return b"".join(changed.get(at, data[at : at + 1]) for at in range(len(data))).decode() if changed else code
