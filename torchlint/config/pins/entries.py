"""What a reader finds in a file: pins, and references to other files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from torchlint.library.core.specs import configured_packages, depends_on_specs
from torchlint.library.core.versions import LIBRARIES

# conda calls torch `pytorch`, and has had a package of its own for each kind of build.
_PACKAGES = {canonicalize_name(name) + build: name for name in LIBRARIES for build in ("", "-cpu", "-gpu")}
_PACKAGES |= {"pytorch" + build: "torch" for build in ("", "-cpu", "-gpu")}

ANY_VERSION = ("",)


@dataclass(frozen=True)
class Pin:
    """One requirement of a known library."""

    library: str
    written: str
    ranges: tuple[str, ...] | None  # specifiers, of which any may hold; None if it can't be understood
    is_bare: bool = False  # a name alone, which leaves the version to other files
    marker: str = ""
    group: str = ""  # it holds only where this group of dependencies is installed
    is_extra: bool = False  # its group is an extra, which the package's users may go without
    overrides: bool = False  # it wins over the pins that contradict it
    file: Path | None = None
    row: int | None = None


@dataclass(frozen=True)
class Include:
    """A file in the form of requirements.txt, relative to the file that names it."""

    name: str
    row: int | None = None
    is_certain: bool = True  # else the name was found in code, and may be part of a longer path
    group: str = ""
    is_extra: bool = False


Entry = Pin | Include


class MalformedFile(Exception):
    """The file's own parser rejects it."""


def library_of(package: str) -> str | None:
    return _libraries_by_package().get(canonicalize_name(package))


def pinnable_libraries() -> list[str]:
    return list(dict.fromkeys((*LIBRARIES, *configured_packages())))


@depends_on_specs
@cache
def _libraries_by_package() -> dict[str, str]:
    own: dict[str, str] = {
        canonicalize_name(each.distribution or name): name for name, each in configured_packages().items()
    }
    return {**own, **_PACKAGES}


def in_group(entries: Iterable[Entry], group: str, is_extra: bool = False) -> Iterator[Entry]:
    return (replace(entry, group=group, is_extra=is_extra) for entry in entries)


def alternatives(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Each in a group of its own."""
    return (replace(entry, group=repr(entry)) for entry in entries)


def overriding(entries: Iterable[Entry]) -> Iterator[Entry]:
    return (replace(entry, overrides=True) if isinstance(entry, Pin) else entry for entry in entries)


def table_at(data: Any, *keys: str) -> dict[str, Any]:
    """Empty where the data has another shape. That is for the file's own tool to report."""
    found = _at(data, keys)
    return found if isinstance(found, dict) else {}


def list_at(data: Any, *keys: str) -> list[Any]:
    found = _at(data, keys)
    return found if isinstance(found, list) else [found] if isinstance(found, str) else []


def _at(data: Any, keys: Iterable[str]) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
