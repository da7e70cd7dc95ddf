"""Edits in terms of nodes. Rules build a `Patch`; the engine turns it into a finding's `Fix`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from torchlint.findings import Applicability
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.ignore_comments import IGNORE, start_with_its_comment
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_of


class Splice(NamedTuple):
    source: Source
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Patch:
    applicability: Applicability
    message: str
    splices: Sequence[Splice]


def replace(site: Site, text: str) -> Splice:
    return Splice(site.source, site.node.start, site.node.end, text)


def is_atomic(node: tree.Node) -> bool:
    return isinstance(node, tree.Name | tree.Attribute | tree.Subscript | tree.Call | tree.Constant)


def is_repeatable(node: tree.Node) -> bool:
    """Whether evaluating the expression a second time is harmless."""
    match node:
        case tree.Attribute(value):
            return is_repeatable(value)
        case tree.Subscript(value, index):
            return is_repeatable(value) and is_repeatable(index)
        case tree.Call(tree.Attribute(_, "get" | "getenv") | tree.Name("getattr" | "getenv") as func, arguments):
            return is_repeatable(func) and all(is_repeatable(each.value) for each in arguments)
    return isinstance(node, tree.Name | tree.Constant)


def append(site: Site, suffix: str) -> list[Splice]:
    """Adds `.method()` to an expression."""
    source, node = site
    is_integer = isinstance(node, tree.Constant) and type(node.value) is int  # its dot would be a decimal point
    if is_atomic(node) and not is_integer:
        return [Splice(source, node.end, node.end, suffix)]
    return [Splice(source, node.start, node.start, "("), Splice(source, node.end, node.end, ")" + suffix)]


def add_argument(site: Site, text: str) -> list[Splice]:
    """Adds a keyword argument at the end, on a line of its own where the others have theirs."""
    source, call = site
    assert isinstance(call, tree.Call)
    if not call.arguments:
        return [Splice(source, call.paren + 1, call.paren + 1, text)]
    last, document = call.arguments[-1], source.document
    if last.end == call.end:  # a generator, which shares the call's parentheses
        return []
    indent = document.text[document.line_start(last.start) : last.start]
    line_end = document.line_end(last.end)
    if not indent.strip() and line_end < call.end and document.text[last.end : line_end].startswith(","):
        return [Splice(source, line_end, line_end, f"\n{indent}{text},")]
    return [Splice(source, last.end, last.end, f", {text}")]


def replace_method(site: Site, text: str) -> Splice:
    """Replaces the `.method(...)` of a call. Without `text`, the line break before it goes too."""
    source, call = site
    assert isinstance(call, tree.Call) and isinstance(call.func, tree.Attribute)
    has_comment = "#" in source.document.text[call.func.value_end : call.func.dot]
    return Splice(source, call.func.dot if text or has_comment else call.func.value_end, call.end, text)


def indentation(site: Site) -> str | None:
    """A statement's indentation, if it has its lines to itself."""
    document, node = site.source.document, site.node
    before = document.text[document.line_start(node.start) : node.start]
    after = document.text[node.end : document.line_end(node.end)].lstrip(" \t;")
    return before if not before.strip() and after[:1] in ("", "#") else None


def span_of_lines(site: Site) -> tuple[int, int]:
    """The span of a statement's lines, and of an `ignore` comment above it, which would else pass to the next."""
    document, node = site.source.document, site.node
    return start_with_its_comment(document, document.line_start(node.start)), document.line_end(node.end)


def whole_lines(site: Site) -> tuple[int, int]:
    """The same with one line break: the one after it or, at the end of a cell, before."""
    (start, end), cell = span_of_lines(site), site.source.document.cell_at(site.node.start)
    return (start, end + 1) if end < cell.end else (max(start - 1, cell.start), end)


def insert_line(anchor: Site, text: str, is_before: bool = False) -> list[Splice]:
    """Adds a statement beside the simple one that holds `anchor`."""
    source = anchor.source
    statement = source.statement(anchor.node)
    indent = indentation(anchor.at(statement))
    if indent is None or not isinstance(statement, tree.ExprStmt | tree.Assign):
        return []
    at = statement.start if is_before else source.document.line_end(statement.end)
    return [Splice(source, at, at, f"{text}\n{indent}" if is_before else f"\n{indent}{text}")]


def only_if(statement: Site, condition: str) -> list[Splice]:
    """Puts a statement of one line under an `if`."""
    indent = indentation(statement)
    if indent is None or "\n" in statement.text:
        return []
    step = "\t" if "\t" in indent or _has_tabs(statement.source) else "    "
    source, end, start = statement.source, statement.node.start, span_of_lines(statement)[0]
    start = source.document.text.find("#", start, end)  # of an `ignore` comment above, which stays with the statement
    start = end if start < 0 else start
    comments = source.document.text[start:end].replace("\n", f"\n{step}")
    return [Splice(source, start, end, f"if {condition}:\n{indent}{step}{comments}")]


@per_source
def _has_tabs(source: Source) -> bool:
    return "\n\t" in source.document.text


def remove_keyword(site: Site, name: str) -> list[Splice]:
    """Removes an argument that follows another, unless a comment would go with it."""
    assert isinstance(site.node, tree.Call)
    for before, argument in pairwise(site.node.arguments):
        gap = site.source.document.text[before.end : argument.start]
        if argument.keyword == name and gap.strip() == ",":
            return [Splice(site.source, before.end, argument.end, "")]
    return []


def is_own_variable(site: Site) -> bool:
    """Whether assigning to an expression changes it, and doesn't make a local variable that hides it."""
    if not isinstance(site.node, tree.Name):
        return isinstance(site.node, tree.Attribute | tree.Subscript) and is_repeatable(site.node)
    return bool(bindings_of(site.source, site.source.scope(site.node), site.node.id))


def suffix_fix(site: Site | None, suffix: str, applicability: Applicability = "unsafe") -> Patch | None:
    """Adds a method call, such as `.cpu()`, to an expression."""
    return Patch(applicability, f"Add `{suffix}`", append(site, suffix)) if site else None


def remove_statement(site: Site) -> Splice:
    """A comment on its last line stays, unless it is an `ignore`."""
    source, statement = site
    assert isinstance(statement, tree.Stmt)
    if indentation(site) is None or len(source.block(statement)) == 1:
        return replace(site, "pass")
    text, (start, end) = source.document.text, span_of_lines(site)
    comment = text.find("#", statement.end, end)
    if comment < 0 or IGNORE.search(text, comment, end):
        return Splice(source, *whole_lines(site), "")
    return Splice(source, start, comment, indentation(site) or "")


def above_any_comment(splice: Splice) -> Splice:
    """A new line of code must not come between a statement and the `ignore` comment above it."""
    source, start, end, text = splice
    line_start = source.document.line_start(start)
    indent = source.document.text[line_start:start]
    if start != end or indent.strip() or not text.endswith("\n" + indent):
        return splice
    above = start_with_its_comment(source.document, line_start)
    return splice if above == line_start else Splice(source, above, above, indent + text.removesuffix(indent))
