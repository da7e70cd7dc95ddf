"""Reads the files in `library/specs/`, and answers from them."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from torchlint.library.core.changes import Change
from torchlint.library.core.schema import Spec, SpecError, checked

FOLDER = Path(__file__).parents[1] / "specs"

_SELECTORS = ("in", "names", "pattern")
_RELEASES = ("added", "deprecated", "removed", "successor_added")
_BEHAVIOUR = {"returns", "model"}

_Row = dict[str, Any]


@dataclass
class PackageSpec:
    name: str
    is_always_installed: bool = False  # a folder of its name in the project is a copy, or something else
    aliases: list[tuple[str, str]] = field(default_factory=list)
    named: dict[str, _Row] = field(default_factory=dict)
    patterns: list[tuple[str, _Row]] = field(default_factory=list)
    changed_names: dict[str, Change] = field(default_factory=dict)
    changed_arguments: list[Change] = field(default_factory=list)


def read_package(name: str, text: str) -> PackageSpec:
    tables = tomli.loads(text)
    package = PackageSpec(name, tables.pop("is_always_installed", False))
    changes: dict[str, _Row] = {}
    for table, rows in tables.items():
        for number, row in enumerate(rows if isinstance(rows, list) else [{}], 1):
            try:
                _add_row(package, changes, table, row)
            except SpecError as error:
                raise SpecError(f"{name}.toml, [[{table}]] number {number}: {error}") from None
    if idle := [each for each, row in package.named.items() if "device" in row and not row.keys() & _BEHAVIOUR]:
        raise SpecError(f"{name}.toml: `{idle[0]}` has a `device`, and needs `returns` or a `model` to give it to")
    for changed, row in changes.items():
        successor = row.pop("successor", None)
        successor = successor and successor.format(name=changed.rpartition(".")[2])
        package.changed_names[changed] = Change(changed, successor=successor, **row)
    return package


def _add_row(package: PackageSpec, changes: dict[str, _Row], table: str, row: _Row) -> None:
    if table == "alias" and row.keys() == {"pattern", "usual"}:
        package.aliases.append((row["pattern"], row["usual"]))
        return
    if table not in ("api", "change"):
        raise SpecError("a file has [[api]], [[change]], and [[alias]] with a `pattern` and a `usual`")
    if ("names" in row) == ("pattern" in row):
        raise SpecError("a row needs either `names` or a `pattern`")
    if wrong := [key for key in _SELECTORS if not isinstance(row.get(key, ""), str)]:
        raise SpecError(f"`{wrong[0]}` must be a string")
    values = checked({k: v for k, v in row.items() if k not in _SELECTORS}, Spec if table == "api" else Change)
    if table == "change" and ("keyword" in row) != ("pattern" in row):
        raise SpecError("a change to an argument has a `pattern` and a `keyword`, and any other has `names`")
    if wrong := [key for key in _RELEASES if not re.fullmatch(r"[\d.]+", values.get(key, "0"))]:
        raise SpecError(f'`{wrong[0]}` must be a release, such as "2.1"')
    if "pattern" not in row:
        for owner in row.get("in", package.name).split():
            for name in (f"{owner}.{each}" for each in row["names"].split()):
                _merge(package.named if table == "api" else changes, name, values)
    elif table == "api":
        package.patterns.append((row["pattern"], values))
    else:
        package.changed_arguments.append(Change(row["pattern"], **values))


def _merge(rows: dict[str, _Row], name: str, values: _Row) -> None:
    earlier = rows.setdefault(name, {})
    if repeated := earlier.keys() & values.keys():
        raise SpecError(f"`{name}` has its `{min(repeated)}` already")
    earlier.update(values)
    if earlier.keys() >= _BEHAVIOUR:
        raise SpecError(f"`{name}` has both `returns` and a `model`")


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
    return _package("stdlib" if package in sys.stdlib_module_names else package)


def all_packages() -> list[PackageSpec]:
    return [_package(name) for name in sorted(_files())]


@cache
def installed_packages() -> frozenset[str]:
    return frozenset(each.name for each in all_packages() if each.is_always_installed)


@cache
def usual_spelling(name: str) -> str:
    for pattern, usual in package_of(name).aliases:
        if found := re.fullmatch(pattern, name):
            return found.expand(usual)
    return name


@cache
def spec_of(name: str) -> Spec:
    """The rows that name it come first. Then each pattern that matches, in order, adds the keys that are still open."""
    package = package_of(name)
    values = dict(package.named.get(name, {}))
    for pattern, row in package.patterns:
        if re.fullmatch(pattern, name):
            taken = values.keys() | (_BEHAVIOUR if values.keys() & _BEHAVIOUR else set())
            values.update((key, value) for key, value in row.items() if key not in taken)
    return Spec(name, **values)


def is_named(name: str) -> bool:
    return name in package_of(name).named


def is_named_with_a_model(name: str) -> bool:
    return bool(package_of(name).named.get(name, {}).keys() & _BEHAVIOUR)


@cache
def names_with_model(package: str, model: str) -> list[str]:
    return [name for name, row in package_of(package).named.items() if row.get("model") == model]


@cache
def change_of(name: str) -> Change | None:
    return package_of(name).changed_names.get(name)


@cache
def argument_changes(function: str) -> tuple[Change, ...]:
    return tuple(each for each in package_of(function).changed_arguments if re.fullmatch(each.name, function))
