"""The keywords that the functions of torch and torchvision, and the trainers, take in any release."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchlint.library.core.changes import Change
from torchlint.library.core.versions import LIBRARIES, Before, Share, Versions, with_companions

_KEYWORD = re.compile(r"(\w+)(?:\+([\d.]+))?(?:-([\d.]+))?")
# torch's native functions take these too, and its Python functions don't.
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "a": "input", "x": "input", "x1": "input", "x2": "other"}
_SYNONYMS = {**_NUMPY_SPELLINGS, "dims": "dim", "dim": "dims", "shape": "size", "learning_rate": "lr"}


class Lifetime(NamedTuple):
    added: str | None
    removed: str | None


class _Table(NamedTuple):
    keywords: dict[str, str]
    bases: dict[str, str]  # the class of another library whose keywords it takes too
    series: dict[str, tuple[str, str]]  # the first and the last that were read, by library


@cache
def _table() -> _Table:
    table = _Table({}, {}, {})
    files = (Path(__file__).parents[1] / "specs" / name for name in ("keywords.txt", "trainer_keywords.txt"))
    for line in (line for file in files for line in file.read_text(encoding="utf-8").splitlines()):
        if line.startswith("@"):
            library, first, last = line[1:].split()
            table.series[library] = first, last
        elif not line.startswith("#"):
            names, _, keywords = line.partition(":")
            if keywords.startswith(" ^"):
                base, _, keywords = keywords[2:].partition(" ")
                table.bases.update(dict.fromkeys(names.split(), base))
            table.keywords.update(dict.fromkeys(names.split(), keywords))
    return table


def known_functions() -> list[str]:
    return list(_table().keywords)


def covered_series() -> Mapping[str, tuple[str, str]]:
    return _table().series


def covers(library: str, versions: Versions) -> bool:
    """Whether the project allows any of the releases that the table was made from."""
    if library in versions.copied:
        return False
    allowed = with_companions(versions)
    first, last = _table().series[library]
    major, minor = last.split(".")
    is_older = allowed.share(Before(library, first)) is Share.ALL
    return not is_older and allowed.share(Before(library, f"{major}.{int(minor) + 1}")) is not Share.NONE


@cache
def keywords_of(function: str) -> Mapping[str, Lifetime] | None:
    """None if the function isn't known, or takes any."""
    if function.partition(".")[0] not in LIBRARIES or (listed := _table().keywords.get(function)) is None:
        return None
    own = {name: Lifetime(added or None, removed or None) for name, added, removed in _KEYWORD.findall(listed)}
    return {**own, **_inherited(function)}


def _inherited(function: str) -> Mapping[str, Lifetime]:
    """A subclass names one of these again only to give it another default."""
    base = _table().bases.get(function)
    return (base and keywords_of(base)) or {}


def declaring(function: str, keyword: str) -> str:
    """The function, or the base from which it has the keyword."""
    return _table().bases[function] if keyword in _inherited(function) else function


def libraries_of(function: str) -> set[str]:
    return {each.partition(".")[0] for each in (function, _table().bases.get(function, function))}


def keyword_change(function: str, keyword: str, lifetime: Lifetime) -> Change:
    return Change(
        re.escape(declaring(function, keyword)), added=lifetime.added, removed=lifetime.removed, keyword=keyword
    )


def current_keywords(function: str) -> list[str]:
    """Those that are worth suggesting."""
    keywords = keywords_of(function) or {}
    return [
        name
        for name, lifetime in keywords.items()
        if not (lifetime.removed or name.startswith("_") or _NUMPY_SPELLINGS.get(name) in keywords)
    ]


def nearest_keyword(wrong: str, candidates: list[str]) -> str | None:
    if _SYNONYMS.get(wrong) in candidates:
        return _SYNONYMS[wrong]
    return next(iter(difflib.get_close_matches(wrong, candidates, n=1, cutoff=0.75)), None)


def is_slip_of(wrong: str, right: str) -> bool:
    """Letters are swapped, or one is missing. A longer word, such as `devices`, may be meant."""
    return sorted(wrong) == sorted(right) or any(right[:at] + right[at + 1 :] == wrong for at in range(1, len(right)))


def is_near_miss(wrong: str, right: str) -> bool:
    """One slip of the hand apart, and unlike what releases add beside a keyword: `scales`, `rtol`, `mat2`, `from_`."""
    extra = [at for at in range(len(wrong)) if wrong[:at] + wrong[at + 1 :] == right]
    is_doubled = len(extra) > 1
    is_inside = len(right) > 3 and any(0 < at < len(right) for at in extra)
    changed = [a + b for a, b in zip(wrong, right, strict=True) if a != b] if len(wrong) == len(right) > 4 else []
    is_mistyped = len(changed) == 1 and changed[0].isalpha() and wrong[-2:] == right[-2:]
    return is_slip_of(wrong, right) or is_doubled or is_inside or is_mistyped
