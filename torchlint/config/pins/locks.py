"""Lock files. One that lists several versions of a package has one for each platform or environment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torchlint.config.pins.entries import Entry, Pin, alternatives, library_of, list_at, table_at
from torchlint.config.pins.formats import load_json, load_toml, load_yaml
from torchlint.config.pins.projects import read_categories
from torchlint.config.pins.specs import exact_ranges, read_requirements


def read_toml_lock(text: str) -> Iterator[Entry]:
    """uv's, Poetry's and PDM's, and the standard pylock.toml."""
    return _packages(load_toml(text))


def read_yaml_lock(text: str) -> Iterator[Entry]:
    """pixi's and conda-lock's."""
    return _packages(load_yaml(text))


def read_pipfile_lock(text: str) -> Iterator[Entry]:
    return read_categories(load_json(text), "default")


def _packages(data: Any) -> Iterator[Entry]:
    packages = [*list_at(data, "package"), *list_at(data, "packages")]
    return alternatives(pin for package in packages for pin in _locked(table_at(package)))


def _locked(package: dict[str, Any]) -> Iterable[Pin]:
    match package:
        case {"name": str(name), "version": str(version)}:
            library = library_of(name)
            return [Pin(library, f"{name}=={version}", exact_ranges(version))] if library else []
    return read_requirements([package.get("conda")])  # pixi gives a conda package's URL alone
