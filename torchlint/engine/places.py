"""From a row and a column back to the code that is there."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchlint.source import tree
from torchlint.source.document import Document, Location
from torchlint.source.parsing import Source

_DEFINITION = re.compile(r"\s*(?:async\s+def|def|class)\s+(\w+)")


def offset_of(document: Document, cell: int | None, location: Location) -> int:
    """A place past the end of a line, or of the cell, stands for that end."""
    start = next((each.start for each in document.cells if each.number == cell), 0)
    lines = document.source(cell).split("\n")[: location.row]
    return start + sum(len(line) + 1 for line in lines[:-1]) + min(location.column - 1, len(lines[-1]))


def node_at(source: Source, offset: int) -> tree.Node | None:
    """The innermost node that holds the character at `offset`."""
    around = [node for node in source.module.walk() if node.start <= offset < node.end and node is not source.module]
    return max(around, key=lambda node: len(source.ancestors(node)), default=None)


def own_lines(source: Source, statement: tree.Stmt) -> range:
    """The indexes of a statement's lines or, if it has a block, of its header's."""
    line = source.document.line_index
    blocks = [child.start for child in statement.children() if isinstance(child, tree.Stmt | tree.Case)]
    if not blocks:
        return range(line(statement.start), line(statement.end) + 1)
    header = [child.end for child in statement.children() if child.start < min(blocks)]
    return range(line(statement.start), max(line(min(blocks)) - 1, line(max(header, default=statement.start))) + 1)


def definitions_around(lines: Sequence[str], row: int) -> list[str]:
    """The names of the classes and functions around a row, outermost first. It goes by indentation, with no parser."""
    names: list[str] = []
    depth = None
    for line in reversed(lines[:row]):
        code = line.lstrip()
        indent = len(line) - len(code)
        # A closing bracket may end a signature, at the indentation of its `def`.
        if code and code[0] not in "#)]}" and (depth is None or indent < depth):
            depth = indent
            names[:0] = [found[1]] if (found := _DEFINITION.match(line)) else []
        if depth == 0:
            break
    return names
