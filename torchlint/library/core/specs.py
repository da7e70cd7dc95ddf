"""Answers from the files in `library/specs/`, and from those that the configuration in force adds."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from torchlint.library.core.changes import Change
from torchlint.library.core.schema import Spec
from torchlint.library.core.spec_files import BEHAVIOUR, PackageSpec, read_package

F = TypeVar("F", bound=Callable[..., Any])

FOLDER = Path(__file__).parents[1] / "specs"

_configured: dict[str, PackageSpec] = {}
_dependent_caches: list[Any] = []


def depends_on_specs(cached: F) -> F:
    """Goes above `@cache`, wherever the answer may differ from one configuration's `libraries` to the next."""
    _dependent_caches.append(cached)
    return cached


def use_packages(packages: Mapping[str, PackageSpec]) -> None:
    """These stand in for the built-in ones of the same names, until the next call."""
    _configured.clear()
    _configured.update(packages)
    for cached in _dependent_caches:
        cached.cache_clear()


def configured_packages() -> Mapping[str, PackageSpec]:
    return _configured


@cache
def _files() -> dict[str, list[Path]]:
    """A package's generated rows are in a second file, such as `torch.operators.toml`."""
    files: dict[str, list[Path]] = {}
    for file in sorted(FOLDER.rglob("*.toml"), key=lambda each: len(each.name)):
        files.setdefault(file.name.partition(".")[0], []).append(file)
    return files


@cache
def _package(name: str) -> PackageSpec:
    return read_package(name, "\n".join(file.read_text(encoding="utf-8") for file in _files().get(name, ())))


def package_of(name: str) -> PackageSpec:
    package = name.partition(".")[0]
    return _configured.get(package) or _package("stdlib" if package in sys.stdlib_module_names else package)


def built_in_package(name: str) -> PackageSpec | None:
    return _package(name) if name in _files() else None


@cache
def built_in_values(key: str) -> frozenset[str]:
    """As they are written in the rows."""
    rows = [row for each in all_packages() for row in (*each.named.values(), *(row for _, row in each.patterns))]
    return frozenset(" ".join(row[key]) if isinstance(row[key], tuple) else row[key] for row in rows if key in row)


def all_packages() -> list[PackageSpec]:
    """The built-in ones."""
    return [_package(name) for name in sorted(_files())]


@cache
def installed_packages() -> frozenset[str]:
    return frozenset(each.name for each in all_packages() if each.is_always_installed)


@depends_on_specs
@cache
def unread_packages() -> frozenset[str]:
    """The configuration's packages whose spec counts even where the project has their source."""
    return frozenset(name for name, each in _configured.items() if each.is_always_installed and name not in _files())


@depends_on_specs
@cache
def usual_spelling(name: str) -> str:
    for pattern, usual in package_of(name).aliases:
        if found := re.fullmatch(pattern, name):
            return found.expand(usual)
    return name


@depends_on_specs
@cache
def spec_of(name: str) -> Spec:
    """The rows that name it come first. Then each pattern that matches, in order, adds the keys that are still open."""
    package = package_of(name)
    values = dict(package.named.get(name, {}))
    for pattern, row in package.patterns:
        if re.fullmatch(pattern, name):
            taken = values.keys() | (BEHAVIOUR if values.keys() & BEHAVIOUR else set())
            values.update((key, value) for key, value in row.items() if key not in taken)
    return Spec(name, **values)


def is_named(name: str) -> bool:
    return name in package_of(name).named


def is_named_with_a_model(name: str) -> bool:
    return bool(package_of(name).named.get(name, {}).keys() & BEHAVIOUR)


@depends_on_specs
@cache
def names_with_model(package: str, model: str) -> list[str]:
    return [name for name, row in package_of(package).named.items() if row.get("model") == model]


@depends_on_specs
@cache
def change_of(name: str) -> Change | None:
    return package_of(name).changed_names.get(name)


@depends_on_specs
@cache
def argument_changes(function: str) -> tuple[Change, ...]:
    return tuple(each for each in package_of(function).changed_arguments if re.fullmatch(each.name, function))
