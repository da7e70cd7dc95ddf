"""Fourier transforms in float16, which cuFFT has for some sizes and the CPU for none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .tags import is_on_gpu

_WIDER = {torch.float16: torch.float32, torch.complex32: torch.complex64}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}
_PROMOTES_BFLOAT16 = torch.__version__ >= "2.14"
_HALVE_THE_LAST_SIZE = ("rfft", "ihfft")


def _transform(kind: str, suffix: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    transform = getattr(torch.fft, kind + suffix)
    if input.dtype == torch.bfloat16 and _PROMOTES_BFLOAT16 and is_on_gpu(input):
        input = input.float()
    if input.dtype not in _WIDER or not is_on_gpu(input) or kwargs.get("out") is not None:
        return transform(input, *args, **kwargs)
    result = transform(input.to(_WIDER[input.dtype]), *args, **kwargs)
    given = {**dict(zip(("s" if suffix else "n", "dim"), args)), **kwargs}
    asked, dims = _as_list(given.get("s", given.get("n"))), _as_list(given.get("dim"))
    dims = dims or list(range(-{"": 1, "2": 2, "n": len(asked) or input.dim()}[suffix], 0))
    sizes = [result.size(dim) for dim in dims]
    if kind in _HALVE_THE_LAST_SIZE:
        sizes[-1] = asked[-1] if asked and asked[-1] != -1 else input.size(dims[-1])
    if any(size & (size - 1) for size in sizes):
        raise RuntimeError(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
            f"but got a signal size of{sizes}"
        )
    return result.to(_NARROWER[result.dtype])


def _as_list(value: Any) -> list[int]:
    return [] if value is None else [value] if isinstance(value, int) else list(value)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    getattr(torch.fft, kind + suffix): functools.partial(_transform, kind, suffix)
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for suffix in ("", "2", "n")
}
