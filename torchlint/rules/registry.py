"""Finds the rules and their pages."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
import string
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from torchlint import rules
from torchlint.rules.rule import Plugin, PluginError, Rule

_of_plugins: dict[str, Rule] = {}  # by code: those that this process has loaded


class UnknownRule(LookupError):
    def __init__(self, wanted: str, among: Iterable[Rule]) -> None:
        known = [word for rule in among for word in (rule.name, rule.code)]
        super().__init__(f"unknown rule `{wanted}`{suggestion(wanted, known) or '; `torchlint rule` lists them'}")


def suggestion(wanted: str, known: Iterable[str]) -> str:
    words = {word.lower(): word for word in known}
    containing = [word for word in words if len(wanted) > 3 and wanted.lower().replace("_", "-") in word]
    nearest = difflib.get_close_matches(wanted.lower(), words, n=1, cutoff=0.7) or containing
    return f"; did you mean `{words[nearest[0]]}`?" if nearest else ""


class RuleSet:
    """The rules that there are under one configuration, whether it selects them or not."""

    def __init__(self, members: Iterable[Rule]) -> None:
        self._rules = tuple(members)
        self._by_word = {word: rule for rule in self._rules for word in (rule.code.lower(), rule.name)}
        self._by_event: dict[type | None, list[Rule]] = {}
        for rule in self._rules:
            self._by_event.setdefault(rule.event, []).append(rule)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def on(self, event: type) -> Iterable[Rule]:
        return self._by_event.get(event, ())

    def find(self, code_or_name: str) -> Rule:
        if rule := self._by_word.get(code_or_name.lower()):
            return rule
        raise UnknownRule(code_or_name, self)

    def matching(self, selector: str) -> list[Rule]:
        """A selector is a name, a code, the start of a code with all its letters, `advice` or `ALL`."""
        prefix = "TL9" if selector.upper() == "ADVICE" else selector.upper()
        if prefix == "ALL":
            return list(self)
        letters = prefix.rstrip(string.digits)
        matches = [rule for rule in self._rules if rule.code.startswith(prefix) and rule.code[:-3] == letters]
        return matches or [self.find(selector)]


@cache
def all_rules() -> tuple[Rule, ...]:
    """torchlint's own."""
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(rules.__path__, "torchlint.rules.")]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    return tuple(sorted(found, key=lambda rule: rule.code))


@lru_cache(maxsize=64)
def rules_with(plugins: tuple[Plugin, ...] = ()) -> RuleSet:
    """torchlint's own, and those of the plugins, which this loads. Raises PluginError."""
    members = list(all_rules())
    for plugin in plugins:
        from torchlint.rules.plugins.loading import load_plugin  # a run that the cache answers doesn't need it

        for rule in load_plugin(plugin).rules:
            if other := next((each for each in members if rule.code == each.code or rule.name == each.name), None):
                owner = f"the plugin `{other.plugin}`" if other.plugin else "torchlint"
                clash = f"{rule.code} {rule.name}, and {owner} has {other.code} {other.name}"
                raise PluginError(f"the plugin `{plugin.name}` has the rule {clash}")
            members.append(rule)
            _of_plugins[rule.code] = rule
    return RuleSet(members)


def loaded_rules() -> tuple[Rule, ...]:
    """Of every configuration that this process has used. They serve to describe a finding, and never to check."""
    return (*all_rules(), *_of_plugins.values())


def find_rule(code_or_name: str) -> Rule:
    """Among the loaded rules."""
    return (RuleSet(loaded_rules()) if _of_plugins else rules_with()).find(code_or_name)


def page(rule: Rule) -> str:
    package = Path(__file__).parents[1]
    # A wheel has the pages inside the package; a checkout has them beside it.
    folder = package / "pages" if (package / "pages").is_dir() else package.parent / "rules"
    return rule.page or (folder / f"{rule.name}.md").read_text(encoding="utf-8")
