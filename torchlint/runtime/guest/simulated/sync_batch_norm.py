"""The five operators of `SyncBatchNorm`, which have kernels only for CUDA."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")


def install() -> None:
    for kernel in (_stats, _gather_stats_with_counts, _elemt, _backward_reduce, _backward_elemt):
        _library.impl(f"batch_norm{kernel.__name__}", kernel, "CPU")


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_axes(data: Tensor) -> list[int]:
    return [0, *range(2, data.dim())]


def _by_channel(values: Tensor, data: Tensor) -> Tensor:
    return values.view(-1, *[1] * (data.dim() - 2))


def _stats(data: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(data), _other_axes(data), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats_with_counts(
    data: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = _wide(counts).sum()
    shares = _wide(counts)[:, None] / total
    mean = (shares * means).sum(0)
    variance = (shares * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, value in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _elemt(data: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, _: float) -> Tensor:
    result = (data - _by_channel(mean, data)) * _by_channel(invstd if weight is None else invstd * weight, data)
    return (result if bias is None else result + _by_channel(bias, data)).to(data.dtype)


def _backward_reduce(
    gradient: Tensor, data: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *_: Any
) -> tuple[Tensor, ...]:
    plain = _wide(gradient).sum(_other_axes(data))
    centred = (gradient * (data - _by_channel(mean, data))).sum(_other_axes(data))
    dtype = (mean if weight is None else weight).dtype
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


def _backward_elemt(
    gradient: Tensor,
    data: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    projected = (data - _by_channel(mean, data)) * _by_channel(centred / total * invstd**2, data)
    scale = invstd if weight is None else invstd * weight
    return ((gradient - _by_channel(plain / total, data) - projected) * _by_channel(scale, data)).to(data.dtype)
