"""`DataParallel`, whose scatter and gather exist only in CUDA builds."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only


def install() -> None:
    torch.nn.DataParallel.forward = _run_whole_batch


def _run_whole_batch(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    first = wrapper.src_device_obj
    for tensor in (*wrapper.module.parameters(), *wrapper.module.buffers()):
        if tensor.device != first:
            raise RuntimeError(
                f"module must have its parameters and buffers on device {first} (device_ids[0]) "
                f"but found one of them on device: {tensor.device}"
            )
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(first), (args, kwargs))
    return wrapper.module(*args, **kwargs)
