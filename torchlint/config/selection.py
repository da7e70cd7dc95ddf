"""What the selectors of several layers come to."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchlint.config.options import Level, Options
from torchlint.rules.registry import RuleSet, UnknownRule
from torchlint.rules.unreadable import UNREADABLE


def selected_codes(layers: Sequence[Options], rules: RuleSet, selected: set[str]) -> set[str]:
    """As in Ruff, a later `select` starts afresh, and within a layer the more specific selector wins."""
    for layer in layers:
        if layer.select is not None:
            selected = set(UNREADABLE)  # an unreadable file never passes silently
        changes = [(each, False) for each in (*(layer.select or ()), *layer.extend_select)]
        changes += [(each, True) for each in layer.ignore]
        for selector, ignores in sorted(changes, key=lambda change: (_specificity(change[0]), change[1])):
            codes = codes_of(selector, rules)
            selected = selected - codes if ignores else selected | codes
    return selected


def severities(layers: Sequence[Options], rules: RuleSet) -> dict[str, Level]:
    """By code. A later layer wins, and within a layer the more specific selector."""
    return {
        code: layer.severity[selector]
        for layer in layers
        for selector in sorted(layer.severity, key=_specificity)
        for code in sorted(codes_of(selector, rules))
    }


def codes_of(selector: str, rules: RuleSet) -> set[str]:
    try:
        return {rule.code for rule in rules.matching(selector)}
    except UnknownRule:  # the command line names a rule of another configuration's plugin
        return set()


def _specificity(selector: str) -> int:
    """0 for `ALL`, then 1 for the letters of a code, up to 4 for one rule."""
    code = re.fullmatch(r"[A-Za-z]+([0-9]*)", selector)
    return {"ALL": 0, "ADVICE": 2}.get(selector.upper(), 1 + len(code[1]) if code else 4)
