"""A file of accepted findings. It holds no line numbers, so it changes only when the findings do."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchlint.config.options import UsageError
from torchlint.findings import Finding
from torchlint.fixes.writing import write_atomically
from torchlint.reports.identity import Identity, identify
from torchlint.reports.text import Texts, newline_of

VERSION = 1
_POSITION = ("filename", "cell", "location", "end_location")


@dataclass
class Baseline:
    file: Path
    entries: Counter[Identity]
    data: bytes | None = None  # what the file held, if it was there

    @classmethod
    def read(cls, file: Path, may_be_new: bool = False) -> Baseline:
        """Also before writing one, so that a file which is no baseline is never overwritten."""
        if may_be_new and not file.exists():
            return cls(file, Counter())
        try:
            data = file.read_bytes()
            return cls(file, _entries(json.loads(data)) if data.strip() or not may_be_new else Counter(), data)
        except FileNotFoundError as error:
            raise UsageError(f"{file}: no such baseline; --write-baseline makes one") from error
        except OSError as error:
            raise UsageError(f"{file}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{file}: not a usable baseline: {error}") from error

    def sift(self, findings: Sequence[Finding], texts: Texts) -> tuple[list[Finding], list[Identity]]:
        """The findings that are new, and the entries that no finding has matched."""
        left = [(finding, self._identify(finding, texts).unformatted()) for finding in findings]
        spare = Counter(entry.unformatted() for entry in self.entries.elements())
        left = _unmatched(left, spare)
        # What is left over on both sides may have moved to another function, or its function may have a new name.
        spare = Counter(entry._replace(scope="") for entry in spare.elements())
        left = _unmatched([(finding, identity._replace(scope="")) for finding, identity in left], spare)
        new = [finding for finding, _ in left if not self._is_listed_at_a_call(finding, texts, spare)]
        return new, list(spare.elements())

    def _is_listed_at_a_call(self, finding: Finding, texts: Texts, spare: Counter[Identity]) -> bool:
        """An entry at another file's call also stands for the finding whose trace passes through that call."""
        for step in (each for each in finding.trace if each.filename != finding.filename):
            there = replace(finding, **{name: getattr(step, name) for name in _POSITION})
            identity = self._identify(there, texts).unformatted()._replace(scope="")
            if spare[identity]:
                spare[identity] -= 1
                return True
        return False

    def write(self, checked: Sequence[Path], findings: Sequence[Finding], texts: Texts) -> int:
        """Replaces the entries of the checked files, keeps those of others that still exist, and counts them all."""
        replaced = set(map(self.name_of, checked))
        kept = [e for e in self.entries.elements() if e.path not in replaced and (self.file.parent / e.path).exists()]
        entries = Counter([*kept, *(self._identify(finding, texts) for finding in findings)])
        rows = [json.dumps({**each._asdict(), "count": n}, ensure_ascii=False) for each, n in sorted(entries.items())]
        listed = ",".join(f"\n    {row}" for row in rows)
        text = f'{{\n  "version": {VERSION},\n  "findings": [{listed}\n  ]\n}}\n'
        data = text.replace("\n", newline_of((self.data or b"").decode("latin-1"))).encode(errors="backslashreplace")
        try:
            if self.data is None:
                self.file.write_bytes(data)
            else:
                write_atomically(self.file, self.data, data)
        except OSError as error:
            raise UsageError(f"{self.file}: the baseline was not written: {error.strerror or error}") from error
        return entries.total()

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, self.file.parent.resolve())).as_posix()

    def _identify(self, finding: Finding, texts: Texts) -> Identity:
        return identify(finding, texts, self.name_of(finding.filename))


def _unmatched(pairs: list[tuple[Finding, Identity]], spare: Counter[Identity]) -> list[tuple[Finding, Identity]]:
    left = []
    for finding, identity in pairs:
        if spare[identity]:
            spare[identity] -= 1
        else:
            left.append((finding, identity))
    return left


def _entries(document: Any) -> Counter[Identity]:
    match document:
        case {"version": int(version)} if version != VERSION:
            raise ValueError(f"it has version {version}, and this torchlint reads version {VERSION}")
        case {"version": int(), "findings": list(rows)}:
            entries: Counter[Identity] = Counter()
        case _:
            raise ValueError("it needs a `version` and a list of `findings`")
    for number, row in enumerate(rows, start=1):
        match row:
            case {"path": str(path), "rule": str(rule), "scope": str(scope), "code": str(code), "count": int(count)}:
                entries[Identity(path, rule, scope, code)] += count
            case _:
                raise ValueError(f"finding {number} needs `path`, `rule`, `scope` and `code` as text, and a `count`")
    return entries
