"""One layer of options, as a configuration file or the command line gives it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchlint.config.errors import UsageError as UsageError
from torchlint.config.errors import blaming
from torchlint.library.core.versions import LIBRARIES
from torchlint.rules.registry import RuleSet, rules_with, suggestion

Level = Literal["error", "warning"]

_OTHER_NAMES = {"src": "source-roots", "lint": "select", "target-version": "versions"}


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
    severity: Mapping[str, Level] = field(default_factory=dict)
    banned_api: Mapping[str, str] = field(default_factory=dict)
    libraries: Sequence[str] = ()
    plugins: Sequence[str] = ()
    # No file's findings depend on these two, so they stay out of the cache's key.
    fail_on: Level | None = field(default=None, compare=False, repr=False)
    baseline: str | None = field(default=None, compare=False, repr=False)
    origin: str = field(default="", compare=False)

    def check_selectors(self) -> None:
        """Of an override, before any file is known. It may name what the configuration at its root adds."""
        from torchlint.config.settings import Configuration

        try:
            self.check_names(rules_with(), ())
        except UsageError:
            Configuration([self]).rules(self.root / "*")

    def check_names(self, rules: RuleSet, libraries: Collection[str]) -> None:
        """Apart from the other checks, because it needs every rule, and what the other layers add."""
        lists = (self.select or (), self.extend_select, self.ignore, self.severity, *self.per_file_ignores.values())
        known = [*LIBRARIES, *libraries]
        with blaming(self.origin):
            for selector in chain(*lists):
                rules.matching(selector)
            for library in (each for each in self.versions if each not in known):
                hint = suggestion(library, known) or f"; the libraries are {', '.join(known)}"
                raise UsageError(f"unknown library `{library}` in `versions`{hint}")


def read_options(table: Mapping[str, Any], root: Path, origin: str) -> Options:
    """Checks a table of options, whose keys are spelled as in a configuration file."""
    with blaming(origin):
        checked = {key.replace("-", "_"): _checked(key, value) for key, value in table.items()}
    return Options(root, origin=origin, **checked)


def _checked(key: str, value: Any) -> Any:
    if key not in READERS:
        hint = suggestion(_OTHER_NAMES.get(key, key), READERS) or f"; the keys are {', '.join(READERS)}"
        raise UsageError(f"unknown key `{key}`{hint}")
    return READERS[key](key, value)


_Reader = Callable[[str, Any], Any]  # gets the whole key, for its errors


def _table_of(read: _Reader) -> _Reader:
    def table(key: str, value: Any) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            raise UsageError(f"`{key}` must be a table")
        return {name: read(f"{key}.{name}", each) for name, each in value.items()}

    return table


def _strings(key: str, value: Any) -> Sequence[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise UsageError(f"`{key}` must be a list of strings")
    return tuple(value)


def _path(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise UsageError(f"`{key}` must be the path of a file, in quotes")
    return value


def _level(key: str, value: Any) -> Any:
    if value not in ("error", "warning"):
        raise UsageError(f'`{key}` must be "error" or "warning"')
    return value


def _ban(key: str, value: Any) -> str:
    if not all(part.isidentifier() for part in key.split(".")[1:]):
        raise UsageError(f"`{key}`: a key of this table is a dotted name, such as `torch.load`")
    match value:
        case str(message):
            return message
        case {"msg": str(message)} if len(value) == 1:  # as Ruff has it
            return message
    raise UsageError(f'`{key}` must be a message. A dotted name needs quotes, as in `"torch.load" = "use ours"`')


def _specifier(key: str, version: Any) -> str:
    wrong = UsageError(f'`{key}` must be a version or a range in quotes, such as "2.1" or ">=2.1,<3"')
    if not isinstance(version, str):
        raise wrong
    try:
        return str(SpecifierSet(exact_version(version) if version[:1].isdigit() else version))
    except InvalidSpecifier as error:
        raise wrong from error


def exact_version(version: str) -> str:
    """`2.1` stands for any 2.1.x."""
    return f"=={version}.*" if version.count(".") < 2 and not version.endswith("*") else f"=={version}"


READERS: Mapping[str, _Reader] = {
    "select": _strings,
    "extend-select": _strings,
    "ignore": _strings,
    "per-file-ignores": _table_of(_strings),
    "exclude": _strings,
    "extend-exclude": _strings,
    "source-roots": _strings,
    "versions": _table_of(_specifier),
    "severity": _table_of(_level),
    "banned-api": _table_of(_ban),
    "libraries": _strings,
    "plugins": _strings,
    "fail-on": _level,
    "baseline": _path,
}
