"""Comments that silence findings: `# torchlint: ignore[name]`, `# noqa: TL301` and `# torchlint: ignore-file`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchlint.engine.places import own_lines
from torchlint.flow.events import Site
from torchlint.rules.registry import UnknownRule, all_rules, matching_rules
from torchlint.source.parsing import Source

_OWN = re.compile(r"#\s*torchlint\s*:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]]*)\]?)?", re.IGNORECASE)
_NOQA = re.compile(r"#\s*noqa\b(?:\s*:\s*(?P<rules>[\w\s,-]*))?", re.IGNORECASE)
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


class Suppressions:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.directives: list[Directive] = []
        self.notices: list[str] = []
        for offset, comment in source.module.comments:
            self.directives += [self._read(found, offset) for each in (_OWN, _NOQA) for found in each.finditer(comment)]
        self._by_line: dict[int | None, list[Directive]] = {}
        for directive in self.directives:
            self._by_line.setdefault(directive.line, []).append(directive)

    def on_lines(self, lines: Iterable[int | None]) -> list[Directive]:
        return [directive for line in lines for directive in self._by_line.get(line, ())]

    def silences_file(self, code: str) -> bool:
        return self._silences(code, range(0))

    def silences(self, code: str, site: Site) -> bool:
        """A comment counts on any line of the statement or, if that has a block, of its header."""
        return self._silences(code, own_lines(self._source, self._source.statement(site.node)))

    def _silences(self, code: str, lines: range) -> bool:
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
        if not directive.has_list:
            directive.entries.append(Entry("", start, end, {rule.code for rule in all_rules()}, is_ours=not is_noqa))
        for word in _WORD.finditer(found.string, *found.span("rules")) if directive.has_list else ():
            codes, is_ours = _noqa(word[0]) if is_noqa else self._own(word[0], offset)
            directive.entries.append(Entry(word[0], offset + word.start(), offset + word.end(), codes, is_ours))
        return directive

    def _own(self, selector: str, offset: int) -> tuple[set[str], bool]:
        try:
            return {rule.code for rule in matching_rules(selector)}, True
        except UnknownRule as error:
            document = self._source.document
            cell = document.cell_at(offset).number
            self.notices.append(f"{f'cell {cell}:' if cell else ''}{document.locate(offset).row}: {error}")
            return set(), False


def _noqa(word: str) -> tuple[set[str], bool]:
    """Other linters' codes are passed over, unless a rule has taken their place."""
    named = {rule.code for rule in all_rules() if word.lower() in (rule.code.lower(), rule.name)}
    aliased = {rule.code for rule in all_rules() if word.lower() in map(str.lower, rule.aliases)}
    return named | aliased, bool(named)
