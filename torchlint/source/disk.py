"""Every look at the disk during an analysis goes through here, so that the cache knows what a result depended on."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from fnmatch import translate
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, cast

from torchlint.source import scans
from torchlint.source.discovery import NEVER_SEARCHED, SUFFIXES
from torchlint.source.opening import read_source

T = TypeVar("T")

_MAX_KEPT_BYTES = 80_000_000  # of the files that are scanned, each of them many times
_MAX_KEPT_SCANS = 64
_MAX_KEPT_SURVEYS = 8
_MAX_SETTINGS_BYTES = 20_000
_MAX_ENTRIES = 3_000  # a folder with more holds data


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


class Disk:
    """A view of the disk that doesn't change until it is renewed."""

    def __init__(self) -> None:
        self.looked_at: dict[str, str] = {}
        self._unsaved: dict[str, bytes] = {}
        self._answers: dict[str, str] = {}
        self._kept: dict[str, bytes | None] = {}
        self._kept_bytes = 0
        self._remembered: dict[Hashable, tuple[Any, dict[str, str]]] = {}
        # For each of the latest scans and each path: the file's digest, and what was found.
        self._found_by: Callable[[str], dict[str, tuple[str, str]]] = lru_cache(_MAX_KEPT_SCANS)(lambda _: {})

    def renew(self, unsaved: Mapping[Path, bytes]) -> None:
        """Looks at the disk afresh, with an editor's text in place of these files."""
        self._unsaved = {str(path): data for path, data in unsaved.items()}
        self._answers, self.looked_at, self._kept, self._kept_bytes = {}, {}, {}, 0
        self._remembered = {}

    def remembered(self, key: Hashable, survey: Callable[[], T]) -> T:
        """For a survey that every checked file makes. Each of them depends on all that it looked at."""
        if key not in self._remembered:
            if len(self._remembered) >= _MAX_KEPT_SURVEYS:
                self._remembered.clear()
            outer, self.looked_at = self.looked_at, {}
            try:
                self._remembered[key] = survey(), self.looked_at
            finally:
                self.looked_at = outer
        found, looked_at = self._remembered[key]
        self.looked_at = looked_at | self.looked_at  # with the marks of its own scans
        return cast(T, found)

    def answer(self, question: str) -> str:
        """`question` is a word and a path: `kind`, `small`, `bytes`, `code`, a size such as `>100`, or patterns."""
        self.looked_at[question] = self._peek(question)
        return self.looked_at[question]

    def agrees_with(self, answers: Mapping[str, str]) -> bool:
        """Whether what an earlier analysis looked at is still the same. A file that it only scanned may differ."""
        for question, answer in answers.items():
            if self._answers.get(question) == answer or question.startswith(("scan ", "found ")):
                continue
            if question.startswith("scanned "):
                if not self._scans_the_same(question, answers):
                    return False
            elif self._peek(question) != answer:
                return False
        return True

    def scan(self, scan: str, path: Path) -> str:
        """What one of `scans` finds in a file."""
        found = self._scan(scan, name := str(path))
        self.looked_at[f"scan {scan}"] = ""
        known = self.looked_at.get(question := f"scanned {name}") or self._peek(question)
        self.looked_at[question] = known if (mark := _mark(scan)) in known else known + mark
        if found:
            self.looked_at[f"found {scan} {name}"] = _abridged(found)
        return found

    def is_file(self, path: Path) -> bool:
        return self.answer(f"kind {path}") == "file"

    def is_folder(self, path: Path) -> bool:
        return self.answer(f"kind {path}") == "folder"

    def is_small(self, path: Path) -> bool:
        """Whether a file may hold settings, and not data."""
        return bool(self.answer(f"small {path}"))

    def is_longer(self, path: Path, size: int) -> bool:
        """Unlike its bytes, this outlasts most edits to the file."""
        return bool(self.answer(f">{size} {path}"))

    def matching(self, folder: Path, patterns: Sequence[str]) -> list[str]:
        """Names match in any case, as they do for the authors who work on Windows or macOS."""
        return [name for name in self.answer(f"{'|'.join(patterns)} {folder}").split("/") if name]

    def listing(self, folder: Path) -> tuple[list[str], list[str]]:
        """The scripts and notebooks in a folder, and its subfolders. Neither for a virtual environment, or for data."""
        files, _, folders = self.answer(f"code {folder}").partition("//")
        return [name for name in files.split("/") if name], [name for name in folders.split("/") if name]

    def read(self, path: Path) -> bytes | None:
        data = self._read(str(path))
        question = f"bytes {path}"
        self.looked_at[question] = self._answers[question] = "" if data is None else digest(data)
        return data

    def project_folders(self, file: Path) -> list[Path]:
        """The file's ancestors, up to the repository's root where there is one."""
        folders = []
        for folder in file.parents:
            folders.append(folder)
            if self.answer(f"kind {folder / '.git'}"):
                break
        return folders

    def _scan(self, scan: str, path: str) -> str:
        contents, found = self._peek(f"scanned {path}"), self._found_by(scan)
        known = found.get(path)
        if known is None or known[0] != contents:
            known = found[path] = contents, scans.found_by(scan, self._read_to_scan(path) or b"")
        return known[1]

    def _scans_the_same(self, question: str, answers: Mapping[str, str]) -> bool:
        """Its answer is the file's digest, and then the mark of each scan that was made of it."""
        answer, path = answers[question], question.removeprefix("scanned ")
        if answer.partition(" ")[0] == self._peek(question):
            return True
        made = (each.removeprefix("scan ") for each in answers if each.startswith("scan "))
        return all(
            _abridged(self._scan(scan, path)) == answers.get(f"found {scan} {path}", "")
            for scan in made
            if _mark(scan) in answer
        )

    def _read_to_scan(self, path: str) -> bytes | None:
        if path in self._kept:
            return self._kept[path]
        data = self._read(path)
        if self._kept_bytes < _MAX_KEPT_BYTES:
            self._kept[path] = data
            self._kept_bytes += len(data or b"")
        return data

    def _peek(self, question: str) -> str:
        if question not in self._answers:
            word, _, path = question.partition(" ")
            self._answers[question] = self._ask(word, path)
        return self._answers[question]

    def _read(self, path: str) -> bytes | None:
        if path in self._unsaved:
            return self._unsaved[path]
        try:
            return read_source(Path(path)) if Path(path).is_file() else None
        except (OSError, ValueError):
            return None

    def _ask(self, word: str, path: str) -> str:
        if word == "bytes":
            data = self._read(path)
            return "" if data is None else digest(data)
        if word == "scanned":
            return self._peek(f"bytes {path}")
        if word == "small":
            is_small = os.path.isfile(path) and Path(path).stat().st_size <= _MAX_SETTINGS_BYTES  # noqa: PTH113
            return "yes" if is_small else ""
        if word.startswith(">"):
            return "yes" if len(self._read(path) or b"") > int(word[1:]) else ""
        if word == "code":
            return _listing(path)
        if word == "kind":
            is_file = path in self._unsaved or os.path.isfile(path)  # noqa: PTH113
            return "file" if is_file else "folder" if os.path.isdir(path) else ""  # noqa: PTH112
        try:
            names = sorted(child.name for child in Path(path).iterdir())
        except OSError:
            return ""
        return "/".join(filter(_compiled(word).match, names))


def joined_looks(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str] | None:
    """What two analyses looked at, or None if the disk changed between them."""
    joined = {**first, **second}
    for question in first.keys() & second.keys():
        if first[question] != second[question]:
            contents, _, marks = first[question].partition(" ")
            if not question.startswith("scanned ") or contents != second[question].partition(" ")[0]:
                return None
            joined[question] += f" {marks}"
    return joined


@lru_cache(maxsize=10_000)
def _abridged(found: str) -> str:
    return found and digest(found.encode())


@lru_cache(maxsize=1_000)
def _mark(scan: str) -> str:
    """Short, since thousands of files get it. That of imports is empty: nearly every file is scanned for those."""
    return "" if scan == scans.IMPORTS else f" {digest(scan.encode())[:4]}"


def _listing(folder: str) -> str:
    try:
        with os.scandir(folder) as scan:
            entries = sorted(islice(scan, _MAX_ENTRIES + 1), key=lambda entry: entry.name)
    except OSError:
        return ""
    if len(entries) > _MAX_ENTRIES or any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
        return ""
    folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    searched = (name for name in folders if name not in NEVER_SEARCHED and not name.startswith("."))
    return "/".join(entry.name for entry in entries if entry.name.endswith(SUFFIXES)) + "//" + "/".join(searched)


@cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split("|"))), re.IGNORECASE)
