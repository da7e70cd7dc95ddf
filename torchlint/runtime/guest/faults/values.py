"""Reads tensors and their graphs. Only for shielded code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_PLAIN = (Tensor, torch.nn.Parameter)
_SUMMED_AS = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: None, torch.float64: None}
_MOST_VALUES = 2**14
_MOST_NODES = 50_000


def readable(tensor: Any) -> Tensor | None:
    """The floats that this process has of a tensor. Reading a whole DTensor would be a collective."""
    if type(tensor) not in _PLAIN:
        tensor = getattr(tensor, "__dict__", {}).get("_local_tensor", getattr(tensor, "_local_tensor", None))
        if type(tensor) not in _PLAIN:
            return None
    if tensor.dtype not in _SUMMED_AS or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return None
    try:
        # FSDP frees a parameter's storage and keeps its shape. Lazy backends have no address either.
        has_data = tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    except RuntimeError:
        return None
    return tensor.detach() if has_data else None


def total(tensor: Any) -> float:
    """Not finite if any element isn't, and 0 for what can't be read."""
    values = readable(tensor)
    return 0.0 if values is None else float(values.sum(dtype=_SUMMED_AS[values.dtype]))


def is_finite(tensor: Any) -> bool:
    """A mask of the lowest float has a sum that overflows."""
    return math.isfinite(total(tensor)) or bool(torch.isfinite(readable(tensor)).all())


def has_nan(tensor: Any) -> bool:
    return math.isnan(total(tensor)) and bool(torch.isnan(readable(tensor)).any())


def fingerprint(tensor: Any) -> float | None:
    """Changes when the values do, and is 0 if they all are. A version counter misses changes through `.data`."""
    values = readable(tensor._values() if isinstance(tensor, Tensor) and tensor.is_sparse else tensor)
    if values is None:
        return None
    flat = values.reshape(-1)
    sample = float(flat[:: len(flat) // _MOST_VALUES | 1].cpu().double().abs().sum())
    return sample or float(flat.count_nonzero())


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """About `count` of them, from the last one back."""
    return items[:: -(len(items) // count + 1)]


def tensors_of(value: Any, depth: int = 3) -> list[Tensor]:
    """Those in a model's inputs or outputs."""
    if isinstance(value, Tensor):
        return [value]
    if not depth or not isinstance(value, (list, tuple, Mapping)):
        return []
    parts = list(value.values()) if isinstance(value, Mapping) else value
    return [tensor for part in parts[:16] for tensor in tensors_of(part, depth - 1)]


def leaves_of(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that a backward pass from these would give gradients to."""
    tensors = [each for each in tensors if each.requires_grad]
    leaves = [each for each in tensors if each.grad_fn is None]
    pending = [each.grad_fn for each in tensors if each.grad_fn is not None]
    seen = set(pending)
    while pending and len(seen) < _MOST_NODES:
        node = pending.pop()
        if type(node).__name__ == "AccumulateGrad":
            leaves.append(node.variable)
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return leaves


def gradient(parameter: Tensor) -> Tensor | None:
    """Asking a computed tensor for its gradient warns."""
    return parameter.grad if parameter.is_leaf else None


def node_of(tensor: Any) -> Any:
    """A view that was made under `no_grad` raises if it is asked after its base has changed."""
    try:
        return tensor.grad_fn if isinstance(tensor, Tensor) else None
    except RuntimeError:
        return None


def next_node_number() -> int | None:
    """Autograd numbers its nodes in order. Old releases don't tell."""
    return getattr(torch.autograd, "_get_sequence_nr", lambda: None)()


def is_older(node: Any, number: int | None) -> bool:
    return number is not None and node._sequence_nr() < number


def first_node(node: Any, start: int | None) -> Any:
    """The far end of one path back from `node`, among those made since `start`. Whatever is on the path holds it."""
    while start is not None:
        earlier = (each for each, _ in node.next_functions if each is not None and each.next_functions)
        parent = next((each for each in earlier if not is_older(each, start)), None)
        if not hasattr(parent, "register_prehook"):
            break
        node = parent
    return node
