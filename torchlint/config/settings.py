"""The settings of each file: the nearest configuration file, under the command line's options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tomli
from pathspec import GitIgnoreSpec

from torchlint.config.options import Options, UsageError, read_options
from torchlint.rules.registry import all_rules, matching_rules
from torchlint.rules.unreadable import UNREADABLE
from torchlint.source.decoding import decode_text

_FILE_NAMES = (".torchlint.toml", "torchlint.toml", "pyproject.toml")


@dataclass(frozen=True)
class Settings:
    """All that a file's findings depend on, apart from files."""

    rules: tuple[str, ...]
    source_roots: tuple[Path, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()


class Configuration:
    def __init__(self, overrides: Sequence[Options] = (), file: Path | None = None, isolated: bool = False) -> None:
        self._overrides = overrides
        self._fixed = [_load(file)] if file else [] if isolated else None
        self._nearest: dict[Path, Options | None] = {}

    def settings(self, path: Path) -> Settings:
        layers = self._layers(path.parent)
        for layer in layers:
            layer.check_selectors()
        defaults = {rule.code for rule in all_rules() if rule.is_default}
        return Settings(
            tuple(sorted(_selected(layers, defaults) - _ignored_in(path, layers))),
            _source_roots(layers),
            tuple({name: allowed for layer in layers for name, allowed in layer.versions.items()}.items()),
        )

    def run_rules(self, path: Path) -> set[str]:
        """A run has seen what it reports, so it starts from all rules, also those that `check` can only guess at."""
        layers = self._layers(path.parent)
        return _selected(layers, {rule.code for rule in all_rules()}) - _ignored_in(path, layers)

    def fingerprint(self, path: Path) -> str:
        """All that a file's settings are made from. Unlike them, it is had without importing the rules."""
        layers = [layer for layer in self._layers(path.parent) if layer != Options(layer.root)]
        return ascii((layers, _source_roots(layers)))

    def check_selectors(self) -> None:
        """Of every layer that has been read so far."""
        for layer in filter(None, (*(self._fixed or ()), *self._nearest.values(), *self._overrides)):
            layer.check_selectors()

    def excludes(self, path: Path, is_folder: bool = False) -> bool:
        layers = self._layers(path.parent)
        replacing = [(layer.root, layer.exclude) for layer in layers if layer.exclude is not None]
        patterns = [*replacing[-1:], *((layer.root, layer.extend_exclude) for layer in layers)]
        return any(_matches(root, tuple(each), path, is_folder) for root, each in patterns if each)

    def _layers(self, folder: Path) -> list[Options]:
        files = [self._find(folder)] if self._fixed is None else self._fixed
        return [*(each for each in files if each), *self._overrides]

    def _find(self, folder: Path) -> Options | None:
        if folder not in self._nearest:
            here = (_load(folder / name) for name in _FILE_NAMES if _is_file(folder / name))
            above = (self._find(parent) for parent in folder.parents[:1])
            self._nearest[folder] = next(filter(None, here), None) or next(above, None)
        return self._nearest[folder]


def _source_roots(layers: Sequence[Options]) -> tuple[Path, ...]:
    # `Path.resolve` raises on a symlink loop.
    return tuple(Path(os.path.realpath(layer.root / root)) for layer in layers for root in layer.source_roots)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _load(file: Path) -> Options | None:
    try:
        data = file.read_bytes()
        if file.name == "pyproject.toml" and "torchlint" not in decode_text(data):
            return None  # its faults are another tool's business
        table: Mapping[str, Any] = tomli.loads(decode_text(data, "strict"))
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: not UTF-8, which TOML requires ({error.reason} at byte {error.start})") from error
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file}: {error}") from error
    match table:
        case {"tool": {"torchlint": dict(own)}}:
            table = own
        case {"tool": {"torchlint": _}}:
            raise UsageError(f"{file}: `tool.torchlint` must be a table")
        case _ if file.name == "pyproject.toml":
            return None
    return read_options(table, file.absolute().parent, str(file))


def _ignored_in(path: Path, layers: Sequence[Options]) -> set[str]:
    return {
        rule.code
        for layer in layers
        for pattern, selectors in layer.per_file_ignores.items()
        if _matches(layer.root, (pattern.removeprefix("!"),), path) != pattern.startswith("!")
        for selector in selectors
        for rule in matching_rules(selector)
    }


def _selected(layers: Sequence[Options], selected: set[str]) -> set[str]:
    """As in Ruff, a later `select` starts afresh, and within a layer the more specific selector wins."""
    for layer in layers:
        if layer.select is not None:
            selected = set(UNREADABLE)  # an unreadable file never passes silently
        changes = [(each, False) for each in (*(layer.select or ()), *layer.extend_select)]
        changes += [(each, True) for each in layer.ignore]
        for selector, ignores in sorted(changes, key=lambda change: (_specificity(change[0]), change[1])):
            codes = {rule.code for rule in matching_rules(selector)}
            selected = selected - codes if ignores else selected | codes
    return selected


def _specificity(selector: str) -> int:
    return {"ALL": 0, "ADVICE": len("TL9")}.get(selector.upper(), min(len(selector), len("TL101")))


@cache
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns)
    except (ValueError, re.error) as error:
        raise UsageError(f"invalid file pattern: {error}") from error


def _matches(root: Path, patterns: tuple[str, ...], path: Path, is_folder: bool = False) -> bool:
    absolute = [Path(each) for each in patterns if Path(each).is_absolute()]
    if any(path.is_relative_to(each) for each in absolute):
        return True
    relative = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return _compiled(patterns).match_file(relative + "/" * is_folder)
