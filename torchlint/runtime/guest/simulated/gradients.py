"""The devices of gradients, where torch's C++ would look at them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..patching import wrap
from .tags import CPU, device_of, wraps_tensors


def install() -> None:
    wrap(torch.autograd, "_make_grads", _check_given_gradients)
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_claimed_device)


def _check_given_gradients(make: Callable[..., Any], outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    gradients = list(make(outputs, *args, **kwargs))
    for position, (output, gradient) in enumerate(zip(outputs, gradients)):
        if gradient is None or not isinstance(output, Tensor) or wraps_tensors(type(output)):
            continue
        expected, found = device_of(output), device_of(gradient)
        if expected is None or found is None or expected == found:
            continue
        if gradient.dim() > 0:
            raise RuntimeError(f"invalid gradient at index {position} - expected device {expected} but got {found}")
        gradients[position] = gradient.to(expected)
    return tuple(gradients)


def _group_by_claimed_device(group: Callable[..., Any], lists: Sequence[Any], with_indices: bool = False) -> Any:
    """Optimizers and gradient clipping move their scalars to each group's device."""
    groups: dict[Any, Any] = {}
    for (real, dtype), (members, indices) in group(lists, True).items():
        rows: dict[torch.device, list[int]] = {}
        for row, tensor in enumerate(members[0]):
            rows.setdefault(device_of(tensor) or CPU if real == CPU else real, []).append(row)
        for device, chosen in rows.items():
            part = members if len(rows) == 1 else [each and [each[row] for row in chosen] for each in members]
            groups[device, dtype] = part, [indices[row] for row in chosen] if with_indices else []
    return groups
