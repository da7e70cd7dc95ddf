"""From a row and a column back to the code that is there."""

from __future__ import annotations

from bisect import bisect_right

from torchlint.source import tree
from torchlint.source.parsing import Source, per_source


def node_at(source: Source, offset: int) -> tree.Node | None:
    """The innermost node that holds the character at `offset`."""
    nodes = _in_order(source)
    index = bisect_right(nodes, offset, key=lambda node: node.start)
    around = source.ancestors(nodes[index - 1])[:-1] if index else []
    return next((node for node in around if node.start <= offset < node.end), None)


@per_source
def _in_order(source: Source) -> list[tree.Node]:
    """Of those that start together, the outermost comes first."""
    nodes = (node for node in source.module.walk() if node.start < node.end and node is not source.module)
    return sorted(nodes, key=lambda node: node.start)


def own_lines(source: Source, statement: tree.Stmt) -> range:
    """The indexes of a statement's lines or, if it has a block, of its header's."""
    line = source.document.line_index
    blocks = [child.start for child in statement.children() if isinstance(child, tree.Stmt | tree.Case)]
    if not blocks:
        return range(line(statement.start), line(statement.end) + 1)
    header = [child.end for child in statement.children() if child.start < min(blocks)]
    return range(line(statement.start), max(line(min(blocks)) - 1, line(max(header, default=statement.start))) + 1)
