"""The settings of each file: the nearest configuration file, under the command line's options."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchlint.config.errors import UsageError, blaming
from torchlint.config.libraries import SpecFile, described_packages
from torchlint.config.options import Level, Options, read_options
from torchlint.config.reading import is_file, read_table
from torchlint.config.selection import codes_of, selected_codes, severities
from torchlint.findings import Finding
from torchlint.rules.registry import RuleSet, rules_with
from torchlint.rules.rule import Plugin
from torchlint.source.disk import digest

_FILE_NAMES = (".torchlint.toml", "torchlint.toml", "pyproject.toml")


@dataclass(frozen=True)
class Settings:
    """All that a file's findings depend on, apart from files."""

    rules: tuple[str, ...]
    source_roots: tuple[Path, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()
    severities: tuple[tuple[str, Level], ...] = ()  # by code
    banned_api: tuple[tuple[str, str], ...] = ()
    libraries: tuple[SpecFile, ...] = ()
    plugins: tuple[Plugin, ...] = ()

    @property
    def known_rules(self) -> RuleSet:
        return rules_with(self.plugins)

    def graded(self, finding: Finding) -> Finding:
        """With the severity that the configuration gives its rule, if it gives one."""
        return replace(finding, severity=dict(self.severities).get(finding.code, finding.severity))


class Configuration:
    """It reads each file once, so it serves one run."""

    def __init__(self, overrides: Sequence[Options] = (), file: Path | None = None, isolated: bool = False) -> None:
        self._overrides = overrides
        self._fixed = [_load(file)] if file else [] if isolated else None
        self._nearest: dict[Path, Options | None] = {}
        self._spec_files: dict[Path, SpecFile] = {}
        self._installed: dict[tuple[str, tuple[Path, ...]], Plugin] = {}
        self._plugins_by_folder: dict[Path, tuple[Plugin, ...]] = {}

    def settings(self, path: Path) -> Settings:
        layers = self._layers(path.parent)
        rules = self.rules(path)
        defaults = {rule.code for rule in rules if rule.is_default}
        return Settings(
            tuple(sorted(selected_codes(layers, rules, defaults) - _ignored_in(path, layers, rules))),
            _source_roots(layers),
            tuple({name: allowed for layer in layers for name, allowed in layer.versions.items()}.items()),
            tuple(severities(layers, rules).items()),
            tuple({name: message for layer in layers for name, message in layer.banned_api.items()}.items()),
            self._libraries(layers),
            self._plugins(path.parent),
        )

    def rules(self, path: Path) -> RuleSet:
        """All that there are for a file, selected or not. It loads the plugins, and checks what the options name."""
        layers = self._layers(path.parent)
        rules = self._rules(path.parent)
        packages = described_packages(files) if (files := self._libraries(layers)) else {}
        for layer in layers:
            try:
                layer.check_names(rules, packages)
            except UsageError:
                if not any(layer is each for each in self._overrides):
                    raise
                self._check_against_the_run(layer)
        return rules

    def run_rules(self, path: Path) -> set[str]:
        """A run has seen what it reports, so it starts from all rules, also those that `check` can only guess at."""
        layers, rules = self._layers(path.parent), self._rules(path.parent)
        return selected_codes(layers, rules, {rule.code for rule in rules}) - _ignored_in(path, layers, rules)

    def fail_on(self, path: Path) -> Level:
        return next((each.fail_on for each in reversed(self._layers(path.parent)) if each.fail_on), "warning")

    def baseline(self, path: Path) -> Path | None:
        return next((each.root / each.baseline for each in reversed(self._layers(path.parent)) if each.baseline), None)

    def fingerprint(self, path: Path) -> str:
        """All that a file's settings are made from. Unlike them, it is had without importing the rules."""
        layers = [layer for layer in self._layers(path.parent) if layer != Options(layer.root)]
        specs = [_digest(each.text) for each in self._libraries(layers)]
        return ascii((layers, _source_roots(layers), specs, self._plugins(path.parent)))

    def check_selectors(self, files: Sequence[Path] = ()) -> None:
        """Of these files' layers, and of every other that has been read so far."""
        for file in files:
            self._layers(file.parent)
        folders = self._folders({file.parent for file in files[:1]})
        for folder in folders:
            self.rules(folder / "*")
        if not folders and not self._plugins_by_folder:  # there is nothing to check, and a typo still shows
            Configuration([*filter(None, self._fixed or ()), *self._overrides], isolated=True).rules(Path.cwd() / "*")

    def excludes(self, path: Path, is_folder: bool = False) -> bool:
        layers = self._layers(path.parent)
        replacing = [(layer.root, layer.exclude) for layer in layers if layer.exclude is not None]
        patterns = [*replacing[-1:], *((layer.root, layer.extend_exclude) for layer in layers)]
        return any(_matches(root, tuple(each), path, is_folder) for root, each in patterns if each)

    def _check_against_the_run(self, override: Options) -> None:
        """The command line may name a rule or a library that only some of a repository's configurations have."""
        folders = self._folders(set(self._plugins_by_folder))
        rules = RuleSet(rule for folder in folders for rule in self._rules(folder))
        override.check_names(
            rules, [each.package for folder in folders for each in self._libraries(self._layers(folder))]
        )

    def _folders(self, others: set[Path]) -> list[Path]:
        """One for each configuration file that has been read, and these."""
        return sorted({each.root for each in self._nearest.values() if each} | others)

    def _rules(self, folder: Path) -> RuleSet:
        plugins = self._plugins(folder)
        with blaming(""):
            return rules_with(plugins)

    def _libraries(self, layers: Sequence[Options]) -> tuple[SpecFile, ...]:
        named = {Path(os.path.normpath(layer.root / name)): layer for layer in layers for name in layer.libraries}
        for path in named.keys() - self._spec_files.keys():
            with blaming(", ".join(filter(None, (named[path].origin, "`libraries`")))):
                self._spec_files[path] = SpecFile.read(path)
        return tuple(self._spec_files[path] for path in named)

    def _plugins(self, folder: Path) -> tuple[Plugin, ...]:
        if folder not in self._plugins_by_folder:
            named = {name: layer for layer in self._layers(folder) for name in layer.plugins}
            self._plugins_by_folder[folder] = tuple(self._plugin(name, layer, folder) for name, layer in named.items())
        return self._plugins_by_folder[folder]

    def _plugin(self, name: str, layer: Options, folder: Path) -> Plugin:
        from torchlint.config.plugins import find_plugin, project_roots  # and with them, importlib.metadata

        roots = project_roots(folder, [each.root for each in self._file_layers(folder)])
        if (name, roots) not in self._installed:
            with blaming(layer.origin):
                self._installed[name, roots] = find_plugin(name, roots)
        return self._installed[name, roots]

    def _layers(self, folder: Path) -> list[Options]:
        return [*self._file_layers(folder), *self._overrides]

    def _file_layers(self, folder: Path) -> list[Options]:
        return [each for each in ([self._find(folder)] if self._fixed is None else self._fixed) if each]

    def _find(self, folder: Path) -> Options | None:
        if folder not in self._nearest:
            here = (_load(folder / name) for name in _FILE_NAMES if is_file(folder / name))
            above = (self._find(parent) for parent in folder.parents[:1])
            self._nearest[folder] = next(filter(None, here), None) or next(above, None)
        return self._nearest[folder]


def _source_roots(layers: Sequence[Options]) -> tuple[Path, ...]:
    # `Path.resolve` raises on a symlink loop.
    return tuple(Path(os.path.realpath(layer.root / root)) for layer in layers for root in layer.source_roots)


@lru_cache(maxsize=32)
def _digest(text: str) -> str:
    return digest(text.encode())


def _load(file: Path) -> Options | None:
    table = read_table(file)
    return None if table is None else read_options(table, file.absolute().parent, str(file))


def _ignored_in(path: Path, layers: Sequence[Options], rules: RuleSet) -> set[str]:
    return {
        code
        for layer in layers
        for pattern, selectors in layer.per_file_ignores.items()
        if _matches(layer.root, (pattern.removeprefix("!"),), path) != pattern.startswith("!")
        for selector in selectors
        for code in codes_of(selector, rules)
    }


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
