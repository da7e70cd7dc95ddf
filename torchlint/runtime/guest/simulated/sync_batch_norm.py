"""The five operators under `SyncBatchNorm`, which have no CPU kernels. Statistics are in float32 at least."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(data: Tensor) -> list[int]:
    return [0, *range(2, data.dim())]


def _by_channel(values: Tensor, data: Tensor) -> Tensor:
    return values.view(-1, *[1] * (data.dim() - 2))


def _statistics(data: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(data), _other_dims(data), correction=0)
    return mean, (variance + eps).rsqrt()


def _merge_statistics(
    data: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype)
    total = counts.sum()
    mean = counts @ means / total
    variance = counts @ (invstds.pow(-2) - eps + (means - mean).square()) / total
    for running, new in ((running_mean, mean), (running_variance, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(new.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _normalize(
    data: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    result = (data - _by_channel(mean, data)) * _by_channel(invstd if weight is None else invstd * weight, data)
    return (result if bias is None else result + _by_channel(bias, data)).to(data.dtype)


def _reduce_gradient(
    gradient: Tensor, data: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, ...]:
    total = _wide(gradient).sum(_other_dims(data))
    centered = (gradient * (data - _by_channel(mean, data))).sum(_other_dims(data))
    dtype = total.dtype if weight is None else weight.dtype
    return total, centered, (centered * invstd).to(dtype), total.to(dtype, copy=True)


def _input_gradient(
    gradient: Tensor,
    data: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centered: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _by_channel(centered * invstd.square() / count, data)
    result = gradient - _by_channel(total / count, data) - (data - _by_channel(mean, data)) * slope
    return (result * _by_channel(invstd if weight is None else invstd * weight, data)).to(data.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats_with_counts": _merge_statistics,
    "batch_norm_elemt": _normalize,
    "batch_norm_backward_reduce": _reduce_gradient,
    "batch_norm_backward_elemt": _input_gradient,
}
