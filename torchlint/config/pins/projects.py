"""pyproject.toml, with the tables of the tools that keep dependencies there, and Pipfile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchlint.config.pins.entries import (
    ANY_VERSION,
    Entry,
    Include,
    Pin,
    alternatives,
    in_group,
    library_of,
    list_at,
    overriding,
    table_at,
)
from torchlint.config.pins.formats import load_toml
from torchlint.config.pins.specs import location_ranges, poetry_ranges, read_requirements, tag_ranges


def read_project_table(data: Any) -> Iterator[Entry]:
    yield from read_requirements(list_at(data, "project", "dependencies"))
    for extra, items in table_at(data, "project", "optional-dependencies").items():
        yield from in_group(read_requirements(list_at(items)), extra, is_extra=True)
    groups = table_at(data, "dependency-groups")
    for group in groups:
        yield from in_group(read_requirements(_members(groups, group, set())), group)
    tools = table_at(data, "tool")
    yield from _poetry(table_at(tools, "poetry"))
    yield from _uv(table_at(tools, "uv"))
    yield from (Include(str(name)) for name in list_at(tools, "setuptools", "dynamic", "dependencies", "file"))
    for group, items in table_at(tools, "pdm", "dev-dependencies").items():
        yield from in_group(read_requirements(list_at(items)), group)
    for group, table in table_at(tools, "hatch", "envs").items():
        items = [*list_at(table, "dependencies"), *list_at(table, "extra-dependencies")]
        yield from in_group(read_requirements(items), group)


def _members(groups: dict[str, Any], group: str, seen: set[str]) -> Iterator[Any]:
    seen.add(group)
    for item in list_at(groups, group):
        included = table_at(item).get("include-group")
        yield from _members(groups, included, seen) if isinstance(included, str) and included not in seen else [item]


def _uv(tool: dict[str, Any]) -> Iterator[Entry]:
    yield from read_requirements(list_at(tool, "constraint-dependencies"))
    yield from overriding(read_requirements(list_at(tool, "override-dependencies")))
    yield from in_group(read_requirements(list_at(tool, "dev-dependencies")), "dev")
    for name, value in table_at(tool, "sources").items():
        pins = (pin for source in list_at(value) or [value] for pin in read_dependency(name, source))
        yield from alternatives(pin for pin in pins if not pin.is_bare)


def _poetry(tool: dict[str, Any]) -> Iterator[Entry]:
    tables = {name: table_at(group, "dependencies") for name, group in table_at(tool, "group").items()}
    tables |= {"": table_at(tool, "dependencies"), "dev-dependencies": table_at(tool, "dev-dependencies")}
    for group, table in tables.items():
        for name, value in table.items():
            if isinstance(value, list):  # one constraint for each platform or Python
                yield from alternatives(pin for each in value for pin in read_dependency(name, each, is_poetry=True))
            else:
                yield from in_group(read_dependency(name, value, is_poetry=True), group)


def read_pipfile(text: str) -> Iterator[Entry]:
    return read_categories(load_toml(text), "packages")


def read_categories(data: Any, main: str) -> Iterator[Entry]:
    """Pipenv takes any table for a category of packages."""
    for category, table in table_at(data).items():
        for name, value in table_at(table).items() if category != "scripts" else ():
            yield from in_group(read_dependency(name, value), "" if category == main else category)


def read_dependency(name: str, value: Any, is_poetry: bool = False) -> Iterator[Pin]:
    """A package's name is a key, and its value is a constraint, or a table with a constraint or a place."""
    if not (library := library_of(name)):
        return
    fields = {key: str(each) for key, each in value.items()} if isinstance(value, dict) else {"version": str(value)}
    version = fields.get("version", "*")
    location = next((fields[key] for key in ("url", "file", "path", "git") if key in fields), None)
    if location and version == "*":
        ref = next((fields[key] for key in ("tag", "rev", "ref") if key in fields), None)
        yield Pin(library, f"{name} @ {location}", tag_ranges(ref) if ref else location_ranges(location))
    elif version == "*":
        yield Pin(library, name, ANY_VERSION, is_bare=True)
    elif is_poetry:
        yield Pin(library, f"{name} {version}", poetry_ranges(version))
    else:
        yield from read_requirements([f"{name} {version}"])
