"""One layer of options, as a configuration file or the command line gives it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchlint.library.core.versions import LIBRARIES
from torchlint.rules.registry import UnknownRule, matching_rules, suggestion

_OTHER_NAMES = {"src": "source-roots", "lint": "select", "target-version": "versions"}


class UsageError(Exception):
    """Bad configuration, an unknown rule, or a path that doesn't exist."""


@dataclass(frozen=True)
class Options:
    """Patterns and paths are relative to `root`. None means that this layer doesn't set the option."""

    root: Path
    select: Sequence[str] | None = None
    extend_select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    per_file_ignores: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exclude: Sequence[str] | None = None
    extend_exclude: Sequence[str] = ()
    source_roots: Sequence[str] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    origin: str = field(default="", compare=False)

    def check_selectors(self) -> None:
        """Apart from the other checks, because it has to import every rule."""
        lists = (self.select or (), self.extend_select, self.ignore, *self.per_file_ignores.values())
        with _blaming(self.origin):
            for selector in chain(*lists):
                matching_rules(selector)


def read_options(table: Mapping[str, Any], root: Path, origin: str) -> Options:
    """Checks a table of options, whose keys are spelled as in a configuration file."""
    with _blaming(origin):
        checked = {key.replace("-", "_"): _checked(key, value) for key, value in table.items()}
    return Options(root, origin=origin, **checked)


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, UnknownRule) as error:
        raise UsageError(f"{origin}: {error}" if origin else str(error)) from error


def _checked(key: str, value: Any) -> Any:
    known = [each.name.replace("_", "-") for each in fields(Options) if each.name not in ("root", "origin")]
    if key not in known:
        hint = suggestion(_OTHER_NAMES.get(key, key), known) or f"; the keys are {', '.join(known)}"
        raise UsageError(f"unknown key `{key}`{hint}")
    if key == "versions":
        return {library: _specifier(library, version) for library, version in _table(key, value).items()}
    if key == "per-file-ignores":
        return {pattern: _strings(f"{key}.{pattern}", rules) for pattern, rules in _table(key, value).items()}
    return _strings(key, value)


def _table(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"`{key}` must be a table")
    return value


def _strings(key: str, value: Any) -> Sequence[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise UsageError(f"`{key}` must be a list of strings")
    return tuple(value)


def _specifier(library: str, version: Any) -> str:
    if library not in LIBRARIES:
        hint = suggestion(library, LIBRARIES) or f"; the libraries are {', '.join(LIBRARIES)}"
        raise UsageError(f"unknown library `{library}` in `versions`{hint}")
    wrong = UsageError(f'`versions.{library}` must be a version or a range in quotes, such as "2.1" or ">=2.1,<3"')
    if not isinstance(version, str):
        raise wrong
    try:
        return str(SpecifierSet(exact_version(version) if version[:1].isdigit() else version))
    except InvalidSpecifier as error:
        raise wrong from error


def exact_version(version: str) -> str:
    """`2.1` stands for any 2.1.x."""
    return f"=={version}.*" if version.count(".") < 2 and not version.endswith("*") else f"=={version}"
