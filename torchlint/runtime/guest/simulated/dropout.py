"""CUDA's dropout keeps a mask of booleans for the backward pass, where the CPU's keeps noise of the input's dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .tags import is_on_gpu


def _dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """The values are those of the CPU's, to the last bit."""
    is_plain = type(input) is Tensor and input.layout == torch.strided and not input.is_nested
    if not (train and 0 < p < 1 and is_plain and is_on_gpu(input)):
        return torch.dropout(input, p, train)
    mask = torch.empty_like(input).bernoulli_(1 - p).bool()
    return input.mul(mask).mul(torch.ones(1, dtype=input.dtype, device="cpu").div_(1 - p).item())


REPLACEMENTS: dict[Any, Callable[..., Any]] = {torch.dropout: _dropout}
