"""Finds the rules and their pages."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from torchlint import rules
from torchlint.rules.rule import Rule

_GROUPS = {"ALL": "TL", "ADVICE": "TL9"}


class UnknownRule(LookupError):
    def __init__(self, wanted: str) -> None:
        known = [word for rule in all_rules() for word in (rule.name, rule.code)]
        super().__init__(f"unknown rule `{wanted}`{suggestion(wanted, known) or '; `torchlint rule` lists them'}")


def suggestion(wanted: str, known: Iterable[str]) -> str:
    words = {word.lower(): word for word in known}
    containing = [word for word in words if len(wanted) > 3 and wanted.lower().replace("_", "-") in word]
    nearest = difflib.get_close_matches(wanted.lower(), words, n=1, cutoff=0.7) or containing
    return f"; did you mean `{words[nearest[0]]}`?" if nearest else ""


@cache
def all_rules() -> tuple[Rule, ...]:
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(rules.__path__, "torchlint.rules.")]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    return tuple(sorted(found, key=lambda rule: rule.code))


@cache
def rules_for(event: str) -> tuple[Rule, ...]:
    return tuple(rule for rule in all_rules() if rule.event and rule.event.__name__ == event)


def find_rule(code_or_name: str) -> Rule:
    for rule in all_rules():
        if code_or_name.lower() in (rule.code.lower(), rule.name):
            return rule
    raise UnknownRule(code_or_name)


def matching_rules(selector: str) -> list[Rule]:
    """A selector is a name, a code, the start of a code, `advice` or `ALL`."""
    prefix = _GROUPS.get(selector.upper(), selector.upper())
    matches = [rule for rule in all_rules() if prefix.startswith("TL") and rule.code.startswith(prefix)]
    return matches or [find_rule(selector)]


def page(rule: Rule) -> str:
    package = Path(__file__).parents[1]
    # A wheel has the pages inside the package; a checkout has them beside it.
    folder = package / "pages" if (package / "pages").is_dir() else package.parent / "rules"
    return (folder / f"{rule.name}.md").read_text(encoding="utf-8")
