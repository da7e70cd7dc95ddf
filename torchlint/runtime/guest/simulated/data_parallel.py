"""The copies between GPUs under `DataParallel`, which only CUDA builds have. The rest of it is torch's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import comm

from ..patching import returning
from .tags import CPU, exact


def install() -> None:
    vars(torch._C).update(
        _scatter=_scatter,
        _gather=_gather,
        _broadcast=lambda tensor, gpus: [tensor.to(exact(gpu)) for gpu in gpus],
        _broadcast_coalesced=_broadcast_all,
    )
    torch.cuda.nccl.is_available = returning(False)  # then sums are made of plain copies
    comm.reduce_add_coalesced = _add_all


def _scatter(tensor: Tensor, gpus: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any) -> list[Tensor]:
    chunks = tensor.split_with_sizes(sizes, dim) if sizes else tensor.chunk(len(gpus), dim)
    return [chunk.to(exact(gpu)) for chunk, gpu in zip(chunks, gpus)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    for position, tensor in enumerate(tensors):
        expected = list(tensors[0].shape)
        if tensor.dim() == len(expected):
            expected[dim] = tensor.size(dim)
            if list(tensor.shape) != expected:
                raise RuntimeError(
                    f"Input tensor at index {position} has invalid shape {list(tensor.shape)}, but expected {expected}"
                )
    return torch.cat([tensor.to(CPU if destination == -1 else exact(destination)) for tensor in tensors], dim)


def _broadcast_all(tensors: Sequence[Tensor], gpus: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    if any(tensor.get_device() != gpus[0] for tensor in tensors):
        raise RuntimeError("All tensors must be on devices[0]")
    return [[tensor.to(exact(gpu)) for tensor in tensors] for gpu in gpus]


def _add_all(inputs: Sequence[Sequence[Tensor]], destination: Any = None, buffer_size: int = 0) -> tuple[Tensor, ...]:
    """torch's version insists on GPUs, and the zeros that stand for an unused parameter's gradient claim none."""
    gpu = exact("cuda" if destination is None else destination)
    return tuple(sum((each.to(gpu) for each in others), first.to(gpu)) for first, *others in zip(*inputs))
