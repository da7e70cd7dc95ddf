"""Finds the tensors among a call's arguments or results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# While Dynamo traces, tensors have no values, and it traces torchlint's hooks along with the program.
is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
            found += tensors_in(value)
        elif isinstance(value, (list, tuple)) and len(value) < 8:  # an index such as `[0, rows]`, and not data
            found += [each for each in value if isinstance(each, Tensor)]
    return found
