"""Reports the suppressions that silenced nothing, once every rule's findings have been held against them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchlint.engine.suppressions import Directive, Entry, Suppressions
from torchlint.findings import Finding, Fix
from torchlint.rules.registry import RuleSet
from torchlint.rules.unused_suppression import UNUSED_SUPPRESSION as RULE
from torchlint.source.document import Document, Edit

_CODE = re.compile(r"[A-Z]+\d+")


def unused_suppressions(document: Document, suppressions: Suppressions) -> Iterator[Finding]:
    spared = {
        line
        for directive in suppressions.directives
        if any(entry.text.lower() in (RULE.code.lower(), RULE.name) for entry in directive.entries)
        for line in (directive.line, directive.line_below or directive.line)
    }
    for directive in suppressions.directives:
        unused = [
            entry
            for entry in directive.entries
            if entry.is_ours and not (entry.was_used or _is_for_a_run(entry, suppressions.rules))
        ]
        if unused and not spared & {None, directive.line}:
            start, end, content = _removal(document, directive, unused)
            edit = Edit(document.locate(start), document.locate(end), content)
            names = ", ".join(f"`{entry.text}`" for entry in unused) if directive.has_list else "this comment"
            place = "in this file" if directive.line is None else "here"
            yield Finding(
                RULE.code,
                RULE.name,
                "warning",
                f"{names} {'silences' if len(unused) == 1 else 'silence'} nothing {place}",
                document.path,
                document.cell_at(directive.start).number,
                document.locate(directive.start),
                document.locate(directive.end),
                label="would hide a later mistake",
                fix=Fix("safe", "Remove the suppression", (edit,)),
            )


def _is_for_a_run(entry: Entry, rules: RuleSet) -> bool:
    return bool(entry.codes) and all(rules.find(code).needs_a_run for code in entry.codes)


def _removal(document: Document, directive: Directive, unused: list[Entry]) -> tuple[int, int, str]:
    listed = directive.entries
    if directive.is_noqa:  # its list has no closing bracket, and may run on into a remark
        listed = listed[: max(i for i, each in enumerate(listed) if each.codes or _CODE.fullmatch(each.text)) + 1]
    if kept := [entry.text for entry in listed if entry not in unused]:
        return listed[0].start, listed[-1].end, ", ".join(kept)
    end = listed[-1].end if directive.is_noqa else directive.end
    line_start, line_end = document.line_start(end), document.line_end(end)
    if remark := document.text[end:line_end].lstrip(" \t,:-"):
        return directive.start, line_end - len(remark), "" if remark.startswith("#") else "# "
    before = document.text[line_start : directive.start].rstrip()
    takes_the_line = not before and line_end < document.cell_at(end).end
    return line_start + len(before), line_end + takes_the_line, ""
