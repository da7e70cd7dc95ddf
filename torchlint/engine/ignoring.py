"""Writes the comment that silences a finding, for `--add-noqa` and the editor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchlint.engine.places import node_at, own_lines
from torchlint.engine.suppressions import Suppressions
from torchlint.findings import Finding, Fix
from torchlint.rules.registry import rules_with
from torchlint.source import tree
from torchlint.source.document import Edit
from torchlint.source.parsing import Source, per_source


def can_be_ignored(finding: Finding) -> bool:
    """The TL0xx findings are about a file or a comment, and belong to no statement."""
    return not finding.code.startswith("TL0")


def with_ignore_comments(source: Source, findings: Sequence[Finding]) -> Iterator[Finding]:
    """The findings that have room for a comment, each with the comment as its fix."""
    suppressions = Suppressions(source, rules_with())
    for finding in filter(can_be_ignored, findings):
        if insertion := _insertion(source, suppressions, finding):
            at = source.document.locate(insertion[0])
            yield replace(
                finding, fix=Fix("safe", f"Ignore {finding.name} on this line", (Edit(at, at, insertion[1]),))
            )


def _insertion(source: Source, suppressions: Suppressions, finding: Finding) -> tuple[int, str] | None:
    document = source.document
    offset = document.offset(finding.cell, finding.location)
    if (node := node_at(source, offset)) is None:
        return None
    statement = source.statement(node)
    lines = own_lines(source, statement)
    for directive in suppressions.on_lines(lines):
        if directive.has_list and directive.entries and not directive.is_noqa:
            return directive.entries[-1].end, f", {finding.name}"
    ends = [document.line_end(statement.start)]
    while len(ends) < len(lines):
        ends.append(document.line_end(ends[-1] + 1))
    ends.sort(key=lambda end: end < offset)  # the finding's own line first
    end = next((end for end in ends if _has_room(source, end)), None)
    return None if end is None else (end, f"  # torchlint: ignore[{finding.name}]")


def _has_room(source: Source, line_end: int) -> bool:
    """Whether a comment there would be neither inside a string nor after a backslash."""
    if line_end in _comment_ends(source):
        return True
    node = node_at(source, line_end)
    strings = tree.Constant | tree.FString | tree.Opaque
    is_in_a_string = node is not None and any(isinstance(each, strings) for each in source.ancestors(node))
    return not is_in_a_string and source.document.text[line_end - 1] != "\\"


@per_source
def _comment_ends(source: Source) -> set[int]:
    return {offset + len(comment) for offset, comment in source.module.comments}
