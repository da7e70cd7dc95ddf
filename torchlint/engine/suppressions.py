"""Comments that silence findings: `# torchlint: ignore[name]`, `# noqa: TL301` and `# torchlint: ignore-file`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchlint.engine.places import own_lines
from torchlint.flow.events import Site
from torchlint.rules.registry import RuleSet, UnknownRule
from torchlint.source import tree
from torchlint.source.ignore_comments import IGNORE, line_below
from torchlint.source.parsing import Source

_NOQA = re.compile(r"#\s*noqa\b(?:\s*:\s*(?P<rules>[\w\s,-]*))?", re.IGNORECASE)
_OTHER_LINTERS_FORM = re.compile(r"#\s*torchlint\s*:\s*(?!ignore(-file)?(?![\w-]))[\w-]+\s*[=\[(]", re.IGNORECASE)
_NEXT_WORD = re.compile(r"[\s:=(]*([\w-]+)")
_WORD = re.compile(r"[^\s,]+")


@dataclass
class Entry:
    """One selector in a directive's list. Offsets are in the document."""

    text: str
    start: int
    end: int
    codes: set[str]
    is_ours: bool  # else another linter may need it
    was_used: bool = False


@dataclass
class Directive:
    start: int
    end: int
    line: int | None  # None for the whole file
    is_noqa: bool
    has_list: bool  # else its one entry stands for all rules
    entries: list[Entry] = field(default_factory=list)
    line_below: int | None = None  # of the code under a comment that has its line to itself


class Suppressions:
    def __init__(self, source: Source, rules: RuleSet) -> None:
        self._source = source
        self.rules = rules
        self.directives: list[Directive] = []
        self.notices: list[str] = []
        for offset, comment in source.module.comments:
            self.directives += [
                self._read(found, offset) for each in (IGNORE, _NOQA) for found in each.finditer(comment)
            ]
            if _OTHER_LINTERS_FORM.search(comment):
                self._warn(offset, "this comment does nothing; write `# torchlint: ignore[RULE]`")
        self._by_line: dict[int | None, list[Directive]] = {}
        for directive in self.directives:
            self._by_line.setdefault(directive.line, []).append(directive)
            if directive.line_below is not None:
                self._by_line.setdefault(directive.line_below, []).append(directive)

    def on_lines(self, lines: Iterable[int | None]) -> list[Directive]:
        return [directive for line in lines for directive in self._by_line.get(line, ())]

    def silences_file(self, code: str) -> bool:
        return self._silences(code, ())

    def silences(self, code: str, site: Site) -> bool:
        """A comment counts on any line of the statement or, if that has a block, of its header; or just above."""
        line, statement = self._source.document.line_index, self._source.statement(site.node)
        lines = own_lines(self._source, statement)
        decorators = statement.decorators if isinstance(statement, tree.FunctionDef | tree.ClassDef) else []
        start = min([lines.start, *(line(each.start) for each in decorators)])
        # An `except` or a `case` is no part of its statement's header.
        return self._silences(code, [*range(start, lines.stop), line(site.node.start)])

    def _silences(self, code: str, lines: Iterable[int]) -> bool:
        entries = [
            entry for directive in self.on_lines([None, *lines]) for entry in directive.entries if code in entry.codes
        ]
        for entry in entries:
            entry.was_used = True
        return bool(entries)

    def _read(self, found: re.Match[str], offset: int) -> Directive:
        is_noqa = found.re is _NOQA
        line = self._source.document.line_index(offset) if is_noqa or not found["file"] else None
        start, end = offset + found.start(), offset + found.start() + len(found[0].rstrip())
        directive = Directive(start, end, line, is_noqa, has_list=found["rules"] is not None)
        if not is_noqa and line is not None and IGNORE.match(found.string):  # and not after code that is commented out
            directive.line_below = line_below(self._source.document, offset)
        if not directive.has_list:
            directive.entries.append(Entry("", start, end, {rule.code for rule in self.rules}, is_ours=not is_noqa))
            following = None if is_noqa else _NEXT_WORD.match(found.string, found.end())
            if following and _noqa(following[1], self.rules)[1]:
                self._warn(
                    offset, f"this comment ignores every rule; for one, write `[{following[1]}]` with its brackets"
                )
        for word in _WORD.finditer(found.string, *found.span("rules")) if directive.has_list else ():
            codes, is_ours = _noqa(word[0], self.rules) if is_noqa else self._own(word[0], offset)
            directive.entries.append(Entry(word[0], offset + word.start(), offset + word.end(), codes, is_ours))
        return directive

    def _own(self, selector: str, offset: int) -> tuple[set[str], bool]:
        try:
            return {rule.code for rule in self.rules.matching(selector)}, True
        except UnknownRule as error:
            self._warn(offset, str(error))
            return set(), False

    def _warn(self, offset: int, message: str) -> None:
        document = self._source.document
        cell = document.cell_at(offset).number
        self.notices.append(f"{f'cell {cell}:' if cell else ''}{document.locate(offset).row}: {message}")


def _noqa(word: str, rules: RuleSet) -> tuple[set[str], bool]:
    """Other linters' codes are passed over, unless a rule has taken their place."""
    named = {rule.code for rule in rules if word.lower() in (rule.code.lower(), rule.name)}
    aliased = {rule.code for rule in rules if word.lower() in map(str.lower, rule.aliases)}
    return named | aliased, bool(named)
