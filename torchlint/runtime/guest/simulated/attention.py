"""The choice of a kernel for `scaled_dot_product_attention`, where a program has turned the plain one off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda

from ..patching import returning
from .tags import is_on_gpu

_attention = torch.nn.functional.scaled_dot_product_attention
_HALVES = (torch.float16, torch.bfloat16)
_MAX_FLASH_HEAD_SIZE = 256


def install() -> None:
    torch._C._is_flash_attention_available = returning(True)
    # Whoever gets a yes calls the fused kernel itself, and the CPU has none.
    for kernel in ("flash", "mem_efficient", "cudnn"):
        setattr(torch._C, f"_can_use_{kernel}_attention", returning(False))


def _attend(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    if cuda.math_sdp_enabled() or not is_on_gpu(query):
        return _attention(query, key, value, attn_mask, *args, **kwargs)
    if not _has_fused_kernel(query, key, value, attn_mask is not None):
        raise RuntimeError("No available kernel. Aborting execution.")
    cuda.enable_math_sdp(True)
    try:
        return _attention(query, key, value, attn_mask, *args, **kwargs)
    finally:
        cuda.enable_math_sdp(False)


def _has_fused_kernel(query: Tensor, key: Tensor, value: Tensor, has_mask: bool) -> bool:
    """Only the conditions that hold on every card."""
    if any(each.dim() != 4 for each in (query, key, value)) or query.dtype == torch.float64:
        return False
    is_half = query.dtype in _HALVES or torch.is_autocast_enabled("cuda")
    suits_flash = is_half and not has_mask and query.size(-1) == value.size(-1) <= _MAX_FLASH_HEAD_SIZE
    return bool(
        cuda.mem_efficient_sdp_enabled()
        or (cuda.flash_sdp_enabled() and suits_flash)
        or (cuda.cudnn_sdp_enabled() and is_half)
    )


REPLACEMENTS: dict[Any, Callable[..., Any]] = {_attention: _attend}
