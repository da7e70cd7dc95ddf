"""What a finding is known by when its line moves: its file, its rule, the definition around it, and its code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchlint.findings import Finding
from torchlint.reports.text import Texts
from torchlint.source.disk import digest

_MAX_CODE = 400
_LAYOUT = re.compile(r"""[\s\\'"]+|,(?=\s*[)\]}])""")


class Identity(NamedTuple):
    path: str
    rule: str
    scope: str
    code: str

    def unformatted(self) -> Identity:
        """Without what a formatter changes: spaces, quotes and trailing commas."""
        return self._replace(code=_LAYOUT.sub("", self.code))


def identify(finding: Finding, texts: Texts, path: str) -> Identity:
    """The code runs from the start of the finding's line to the finding's end, so a comment after it is free."""
    lines, start, end = texts.lines(finding.filename, finding.cell), finding.location, finding.end_location
    own = lines[start.row - 1 : end.row]
    if own and start != end:
        own[-1] = own[-1][: end.column - 1]
    code = " ".join(" ".join(own).split())[:_MAX_CODE]
    return Identity(path, finding.name, texts.scope(finding.filename, finding.cell, start.row), code)


def fingerprints(findings: Sequence[Finding], texts: Texts, paths: Sequence[Path]) -> list[str]:
    """One for each finding, and no two the same: CI services drop a finding whose fingerprint they have seen."""
    seen: Counter[Identity] = Counter()
    found = []
    for finding, path in zip(findings, paths, strict=True):
        identity = identify(finding, texts, path.as_posix()).unformatted()
        seen[identity] += 1
        found.append(digest(ascii((*identity, seen[identity])).encode()))
    return found
