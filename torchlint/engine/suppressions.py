"""Comments that silence findings: `# torchlint: ignore[name]`, `# noqa: TL301` and `# torchlint: ignore-file`."""

from __future__ import annotations

import re

from torchlint.flow.events import Site
from torchlint.rules.registry import UnknownRule, all_rules, matching_rules
from torchlint.source import tree
from torchlint.source.parsing import Source

_OWN = re.compile(r"#\s*torchlint\s*:\s*ignore(?P<file>-file)?(?![\w-])\s*(?:\[(?P<rules>[^\]]*)\]?)?", re.IGNORECASE)
_NOQA = re.compile(r"#\s*noqa\b(?:\s*:\s*(?P<rules>[\w\s,-]*))?", re.IGNORECASE)


class Suppressions:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._by_line: dict[int | None, set[str]] = {}  # None for the whole file
        self.notices: list[str] = []
        for offset, comment in source.module.comments:
            line = source.document.line_index(offset)
            for found in _OWN.finditer(comment):
                self._by_line.setdefault(None if found["file"] else line, set()).update(self._own(found, offset))
            for found in _NOQA.finditer(comment):
                self._by_line.setdefault(line, set()).update(_noqa(found["rules"]))

    def _own(self, found: re.Match[str], offset: int) -> set[str]:
        codes = set()
        for selector in ["ALL"] if found["rules"] is None else found["rules"].replace(",", " ").split():
            try:
                codes |= {rule.code for rule in matching_rules(selector)}
            except UnknownRule as error:
                document = self._source.document
                cell = document.cell_at(offset).number
                self.notices.append(f"{f'cell {cell}:' if cell else ''}{document.locate(offset).row}: {error}")
        return codes

    def silences_file(self, code: str) -> bool:
        return code in self._by_line.get(None, ())

    def silences(self, code: str, site: Site) -> bool:
        """A comment counts on any line of the statement or, if that has a block, of its header."""
        statement = self._source.statement(site.node)
        blocks = [child.start for child in statement.children() if isinstance(child, tree.Stmt | tree.Case)]
        first, last = (self._source.document.line_index(at) for at in (statement.start, statement.end))
        if blocks:
            header = [child.end for child in statement.children() if child.start < min(blocks)]
            body = self._source.document.line_index(min(blocks))
            last = max(body - 1, self._source.document.line_index(max(header, default=statement.start)))
        return self.silences_file(code) or any(code in self._by_line.get(line, ()) for line in range(first, last + 1))


def _noqa(listed: str | None) -> set[str]:
    """Other linters' codes are passed over, unless a rule has taken their place."""
    words = None if listed is None else set(listed.lower().replace(",", " ").split())
    return {
        rule.code
        for rule in all_rules()
        if words is None or words & {each.lower() for each in (rule.code, rule.name, *rule.aliases)}
    }
