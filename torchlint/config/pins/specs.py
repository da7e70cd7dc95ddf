"""One requirement, as pip, conda or Poetry spells it, and the versions that it allows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from torchlint.config.options import exact_version
from torchlint.config.pins.entries import ANY_VERSION, Pin, library_of

_NAME = re.compile(r"(?:[^\s=<>;@]+::)?(?P<name>\w[\w.-]*)(?P<rest>.*)")
_LOCATION = re.compile(r"[\w+]+://|[.~]*[/\\]|[^\s@]+\.(?:whl|conda|zip|tar\.\w+)(?:$|[\s#;?\[])")
_ARCHIVE = re.compile(r"(?P<name>\w[\w.-]*?)-(?P<version>\d[^-]*)(?:-.*)?\.(?:whl|conda|zip|tar\.\w+)")
_REPOSITORY = re.compile(
    r"/(?P<name>[\w-]+)(?:\.git)?(?:/?$|@(?P<ref>[^@]*)$|/archive/(?P<archive>.*)\.(?:zip|tar\.gz)$)"
)
_EGG = re.compile(r"[#&]egg=([\w-]+)")
_TAG = re.compile(r"(?:refs/tags/)?v?(\d+(?:\.\d+)+(?:rc\d+)?)")
# A build's label says nothing of the release. pip took `>=1.7.*` and `>=1.8+cu111` until 24.1, and they are common.
_LABEL = re.compile(r"(?<=\d)\+[A-Za-z\d][\w.]*")
_ORDERED_WILDCARD = re.compile(r"([<>]=?\s*\d[\d.]*?)\.?\*")
_AROUND_OPERATORS = re.compile(r"\s*([,|])\s*|([<>=!~])\s+")
# After the version may come a build and, in the output of `conda list`, a channel.
_CONDA_SPEC = re.compile(r"(?P<version>\S*?[\w*])(?:(?:=| (?=\S*[\d_*]|<pip>))(?P<build>[\w.*+<>]+)(?: [\w/:.-]+)?)?")
_CONDA_BRACKETS = re.compile(r"\[(?:.*\bversion=(?:'([^']*)'|\"([^\"]*)\"|([^,\]]*)))?.*\]")


def read_requirements(items: Iterable[Any]) -> Iterator[Pin]:
    """Of those that are strings, and name a known library."""
    return filter(None, (read_requirement(item) for item in items if isinstance(item, str)))


def read_requirement(written: str) -> Pin | None:
    """Files hold pip's and conda's forms side by side, and the two never give one text different meanings."""
    written = " ".join(written.split())
    named = _NAME.fullmatch(written)
    if _LOCATION.match(written) and not (named and library_of(named["name"]) and named["rest"][:1] in (" ", "@", "[")):
        return _read_location(written)
    if not named or not (library := library_of(named["name"])):
        return None
    rest = named["rest"].strip()
    with suppress(ValueError):
        requirement = Requirement(f"{library} {_spaced_url(rest) if '@' in rest else _plain(rest)}")
        marker, specifier = str(requirement.marker or ""), str(requirement.specifier)
        ranges = location_ranges(requirement.url) if requirement.url else (specifier,)
        return Pin(library, written, ranges, not (specifier or requirement.url), marker)
    return conda_pin(library, written, rest)


def conda_pin(library: str, written: str, spec: str) -> Pin:
    """`spec` is what follows the name in a match specification."""
    if brackets := _CONDA_BRACKETS.fullmatch(spec):
        spec = next(filter(None, brackets.groups()), "*")
    found = _CONDA_SPEC.fullmatch(_AROUND_OPERATORS.sub(r"\1\2", spec))
    if not found:
        return Pin(library, written, None)
    ranges = _checked(",".join(map(_conda_clause, each.split(","))) for each in found["version"].split("|"))
    # pip installs over conda's package, and conda goes on listing both.
    return Pin(library, written, ranges, ranges == ANY_VERSION, overrides=found["build"] in ("pypi_0", "<pip>"))


def _conda_clause(clause: str) -> str:
    clause = re.sub(r"(?<=\d)\*$", ".*", _plain(clause))
    if clause.lstrip("=") == "*":
        return ""
    version = clause.removeprefix("=")
    return exact_version(version) if version[:1].isdigit() else clause


def poetry_ranges(constraint: str) -> tuple[str, ...] | None:
    from poetry.core.constraints.version import parse_constraint

    try:
        parsed = parse_constraint(_plain(constraint))
    except ValueError:
        return None
    ranges = (each.strip().removeprefix("*") for each in str(parsed).split("||"))
    return _checked(f"=={each}" if each[:1].isdigit() else each for each in ranges)


def exact_ranges(version: str) -> tuple[str, ...] | None:
    return _checked([f"=={_plain(version)}"])


def location_ranges(location: str) -> tuple[str, ...] | None:
    """An archive's name has its version, and so has a release's tag. A branch, a commit or a folder has none."""
    path = _path(location)
    if repository := _REPOSITORY.search(path):
        return tag_ranges(repository["ref"] or repository["archive"] or "")
    archive = _ARCHIVE.fullmatch(path.rpartition("/")[2])
    return exact_ranges(archive["version"]) if archive else ANY_VERSION


def tag_ranges(ref: str) -> tuple[str, ...] | None:
    tag = _TAG.fullmatch(ref)
    return exact_ranges(tag[1]) if tag else ANY_VERSION


def _read_location(written: str) -> Pin | None:
    location, _, marker = (part.strip() for part in written.partition(";"))
    path = _path(location)
    egg, named = _EGG.search(location), _ARCHIVE.fullmatch(path.rpartition("/")[2]) or _REPOSITORY.search(path)
    library = library_of(egg[1] if egg else named["name"] if named else "")
    return Pin(library, written, location_ranges(location), marker=marker) if library else None


def _path(location: str) -> str:
    return unquote(re.split(r"[#?\[]", location)[0]).replace("\\", "/")


def _spaced_url(rest: str) -> str:
    """setuptools and uv need no space between a URL and its marker."""
    return rest.replace("; ", " ; ")


def _plain(specifier: str) -> str:
    return _ORDERED_WILDCARD.sub(r"\1", _LABEL.sub("", specifier)).replace("===", "==")


def _checked(specifiers: Iterable[str]) -> tuple[str, ...] | None:
    try:
        return tuple(str(SpecifierSet(each)) for each in specifiers)
    except ValueError:
        return None
