"""conda's environment files, and pixi's manifest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torchlint.config.pins.entries import Entry, Pin, in_group, library_of, list_at, overriding, table_at
from torchlint.config.pins.formats import load_toml, load_yaml
from torchlint.config.pins.projects import read_dependency
from torchlint.config.pins.requirements import read_line
from torchlint.config.pins.specs import conda_pin, read_requirements

_PLATFORMS = {"linux": "== 'linux'", "osx": "== 'darwin'", "win": "== 'win32'", "unix": "!= 'win32'"}


def read_environment(text: str) -> Iterator[Entry]:
    dependencies = list_at(load_yaml(text), "dependencies")
    yield from read_requirements(dependencies)
    for item in dependencies:
        for key in table_at(item):
            lines = (line for line in list_at(item, key) if isinstance(line, str))
            entries = (entry for line in lines for entry in read_line(line))
            # Any other key is one of mamba's selectors, such as `sel(linux)`.
            yield from overriding(entries) if key == "pip" else in_group(entries, key)


def read_pixi(text: str) -> Iterator[Entry]:
    return read_pixi_table(load_toml(text))


def read_pixi_table(manifest: Any) -> Iterator[Entry]:
    for feature, table in [("", manifest), *table_at(manifest, "feature").items()]:
        yield from in_group(_dependencies(table), feature)
        for target, own in table_at(table, "target").items():
            platform = _PLATFORMS.get(target.partition("-")[0])
            marker = f"sys_platform {platform}" if platform else ""
            yield from (replace(pin, group=f"{feature} {target}", marker=marker) for pin in _dependencies(own))


def _dependencies(table: Any) -> Iterator[Pin]:
    for name, value in table_at(table, "dependencies").items():
        spec = str(value.get("version", "*") if isinstance(value, dict) else value)
        if library := library_of(name):
            yield conda_pin(library, f"{name} {spec}", spec)
    for name, value in table_at(table, "pypi-dependencies").items():
        yield from (replace(pin, overrides=True) for pin in read_dependency(name, value))
