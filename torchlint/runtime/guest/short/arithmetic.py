"""Recognizes a function that only computes with plain numbers, such as a schedule for the learning rate.

No fix to tensors or models can affect its branches, so a short run needn't take them.
"""

from __future__ import annotations

import ast
import math
from types import FrameType

_UNKNOWN = object()
_PLAIN = (int, float, str, type(None))
_ARITHMETIC = {id(each) for each in (abs, float, int, max, min, pow, round, *vars(math).values())}


def inputs_of(function: ast.FunctionDef) -> list[str] | None:
    """The dotted names that it reads, unless it reaches a value in another way."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    parts = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    names = [
        _dotted(node)
        for node in nodes
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load) and id(node) not in parts
    ]
    return names if all(names) and not any(isinstance(node, ast.FunctionDef) for node in nodes) else None


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def are_plain(names: list[str], frame: FrameType) -> bool:
    """It looks in the objects' own attributes, and so runs no property."""
    scope = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    for name in names:
        first, *attributes = name.split(".")
        if first in frame.f_code.co_varnames and first not in frame.f_locals and not attributes:
            continue  # it is yet to be computed, from the others
        value = scope.get(first, _UNKNOWN)
        for attribute in attributes:
            value = getattr(value, "__dict__", {}).get(attribute, _UNKNOWN)
        if not (isinstance(value, _PLAIN) or id(value) in _ARITHMETIC):
            return False
    return True
