"""Reads the text of a spec file. docs/extending.md describes the format."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import tomli

from torchlint.library.core.changes import Change
from torchlint.library.core.schema import Spec, SpecError, checked

BEHAVIOUR = {"returns", "model"}

_SELECTORS = ("in", "names", "pattern")
_RELEASES = ("added", "deprecated", "removed", "successor_added")
_TABLES = "a file has [[api]], [[change]], and [[alias]] with a `pattern` and a `usual`"

Row = dict[str, Any]
RowCheck = Callable[[list[str], Row], None]  # gets the names and the values of an [[api]] row, and raises SpecError


@dataclass
class PackageSpec:
    name: str
    is_always_installed: bool = False  # a folder of its name in the project is a copy, or something else
    distribution: str = ""  # its name in requirements, where that isn't the one to import
    aliases: list[tuple[str, str]] = field(default_factory=list)
    named: dict[str, Row] = field(default_factory=dict)
    patterns: list[tuple[str, Row]] = field(default_factory=list)
    changed_names: dict[str, Change] = field(default_factory=dict)
    changed_arguments: list[Change] = field(default_factory=list)
    change_rows: dict[str, Row] = field(default_factory=dict)  # what `changed_names` is made of


def read_package(name: str, text: str) -> PackageSpec:
    package = PackageSpec(name)
    add_file(package, f"{name}.toml", text)
    return package


def add_file(package: PackageSpec, file: str, text: str, check: RowCheck | None = None) -> None:
    """Raises SpecError, which names the file, the row and the key."""
    try:
        tables = tomli.loads(text)
        for key in ("is_always_installed", "distribution"):
            if key in tables:
                setattr(package, key, checked({key: tables.pop(key)}, PackageSpec)[key])
    except (tomli.TOMLDecodeError, SpecError) as error:
        raise SpecError(f"{file}: {error}") from None
    for table, rows in tables.items():
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise SpecError(f"{file}: `{table}` is no array of tables; {_TABLES}")
        for number, row in enumerate(rows, 1):
            try:
                _add_row(package, table, row, check)
            except SpecError as error:
                raise SpecError(f"{file}, [[{table}]] number {number}: {error}") from None
    if idle := [each for each, row in package.named.items() if "device" in row and not row.keys() & BEHAVIOUR]:
        raise SpecError(f"{file}: `{idle[0]}` has a `device`, and needs `returns` or a `model` to give it to")
    for name, row in package.change_rows.items():
        successor = row.get("successor", "").replace("{name}", name.rpartition(".")[2]) or None
        package.changed_names[name] = replace(Change(name, **row), successor=successor)


def _add_row(package: PackageSpec, table: str, row: Row, check: RowCheck | None) -> None:
    if wrong := [key for key in (*_SELECTORS, "usual") if not isinstance(row.get(key, ""), str)]:
        raise SpecError(f"`{wrong[0]}` must be a string")
    if check and "pattern" in row:  # compiling torchlint's own would slow every run down, so a test does that
        _check_pattern(package.name, row["pattern"], row.get("usual", ""))
    if table == "alias" and row.keys() == {"pattern", "usual"}:
        package.aliases.append((row["pattern"], row["usual"]))
        return
    if table not in ("api", "change"):
        raise SpecError(_TABLES)
    values = checked({k: v for k, v in row.items() if k not in _SELECTORS}, Spec if table == "api" else Change)
    if ("names" in row) == ("pattern" in row):
        raise SpecError("a row needs either `names` or a `pattern`")
    if "in" in row and "pattern" in row:
        raise SpecError("`in` goes with `names`; a `pattern` matches whole dotted names")
    if table == "change" and ("keyword" in row) != ("pattern" in row):
        raise SpecError("a change to an argument has a `pattern` and a `keyword`, and any other has `names`")
    if wrong := [key for key in _RELEASES if key in values and not re.fullmatch(r"[0-9]+(\.[0-9]+)*", values[key])]:
        raise SpecError(f'`{wrong[0]}` must be a release, such as "2.1"')
    names = [
        f"{owner}.{each}" for owner in row.get("in", package.name).split() for each in row.get("names", "").split()
    ]
    if check:
        _check_names(package.name, names, row)
        if table == "api":
            check(names, values)
    for name in names:
        _merge(package.named if table == "api" else package.change_rows, name, values)
    if "pattern" in row and table == "api":
        package.patterns.append((row["pattern"], values))
    elif "pattern" in row:
        package.changed_arguments.append(Change(row["pattern"], **values))


def _check_pattern(package: str, pattern: str, usual: str) -> None:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise SpecError(f"`pattern` is no regular expression: {error}") from None
    if not pattern.startswith((f"{package}\\.", f"{package}.")):
        raise SpecError(f"`pattern` must start with `{package}\\.`, the package that the file is named after")
    try:
        compiled.sub(usual, "")
    except (re.error, IndexError) as error:
        raise SpecError(f"`usual` doesn't fit the pattern: {error}") from None


def _check_names(package: str, names: list[str], row: Row) -> None:
    if any(owner.partition(".")[0] != package for owner in row.get("in", "").split()):
        raise SpecError(f"`in` must be within `{package}`, the package that the file is named after")
    if "names" in row and not (names and all(part.isidentifier() for name in names for part in name.split("."))):
        raise SpecError("`names` and `in` take Python names, with spaces between")
    if whole := [each for each in row.get("names", "").split() if each.startswith(f"{package}.") and "in" not in row]:
        raise SpecError(f"`names` start after the package's name: write `{whole[0].partition('.')[2]}`")


def _merge(rows: dict[str, Row], name: str, values: Row) -> None:
    earlier = rows.setdefault(name, {})
    if repeated := [key for key in values if earlier.get(key, values[key]) != values[key]]:
        raise SpecError(f"`{name}` has its `{min(repeated)}` already")
    earlier.update(values)
    if earlier.keys() >= BEHAVIOUR:
        raise SpecError(f"`{name}` has both `returns` and a `model`")
