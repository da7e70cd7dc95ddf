"""Comparisons as guards."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint.flow.logic import Guard
from torchlint.flow.values.base import Choice, Value

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

_NEGATIONS = {"!=": "==", "is not": "is", "not in": "in", ">=": "<", "<=": ">"}
_MIRRORED = {"<": ">", ">": "<"}


def compare(m: Machine, left: Value, operator: str, right: Value) -> Guard:
    if operator in _NEGATIONS:
        return -compare(m, left, _NEGATIONS[operator], right)
    if type(left) is not Choice and type(right) is not Choice:
        return _compare(m, left, operator, right)
    return m.when(left, lambda first: m.when(right, lambda second: _compare(m, first, operator, second)))


def _compare(m: Machine, left: Value, operator: str, right: Value) -> Guard:
    if operator == "in":
        return right.contains(m, left)
    mirrored = _MIRRORED.get(operator, operator)
    return left.compare(m, operator, right) or right.compare(m, mirrored, left) or m.logic.atom()
