"""The simulated device of a tensor. It is kept on the storage, so views and `.data =` follow it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import memory
from .machine import machine, thread

CPU = torch.device("cpu")
Base = torch._C.TensorBase
unobserved = torch._C.DisableTorchFunction

_TAG = "_torchlint_device"
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


@contextmanager
def real_devices() -> Iterator[None]:
    outer, thread.in_kernel = thread.in_kernel, True
    try:
        yield
    finally:
        thread.in_kernel = outer


@contextmanager
def bound_for(device: torch.device | None) -> Iterator[None]:
    """So that a copy takes memory where it is going, and not where it comes from."""
    outer, thread.destination = thread.destination, device
    try:
        yield
    finally:
        thread.destination = outer


def wraps_tensors(kind: type) -> bool:
    """True for subclasses such as DTensor, whose data is in the tensors that they hold."""
    return hasattr(kind, "__tensor_flatten__")


def carrier(tensor: torch.Tensor) -> Any:
    """The object that holds the tag."""
    if type(tensor) not in PLAIN_TYPES and wraps_tensors(type(tensor)):
        inner = _first_inner(tensor)
        if inner is not None:
            return carrier(inner)
    try:
        return Base.untyped_storage(tensor)
    except (RuntimeError, NotImplementedError):  # sparse tensors, and those of `torch.func`
        functorch = torch._C._functorch
        return carrier(functorch.get_unwrapped(tensor)) if functorch.is_functorch_wrapped_tensor(tensor) else tensor


def _first_inner(wrapper: torch.Tensor) -> torch.Tensor | None:
    try:
        with real_devices():  # it may ask for its own device
            parts = [getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]]
    except AttributeError:  # it is still being built
        return None
    return next((part for part in parts if isinstance(part, torch.Tensor)), None)


def tag_of(holder: Any) -> torch.device | None:
    """None is for a gradient that a built-in backward made, whose device shows only once it is stored."""
    return holder.__dict__.get(_TAG, CPU)


def set_tag(holder: Any, device: torch.device | None) -> None:
    holder.__dict__[_TAG] = device
    if type(holder) is torch.UntypedStorage:
        place = thread.latest_device if device is None else device
        memory.count(holder, None if place is None else place.index)


def device_of(tensor: torch.Tensor) -> torch.device | None:
    return carrier(tensor).__dict__.get(_TAG, CPU)


def on(tensor: torch.Tensor, device: torch.device | None) -> torch.Tensor:
    set_tag(carrier(tensor), device)
    return tensor


def is_on_gpu(tensor: torch.Tensor) -> bool:
    device = device_of(tensor)
    return device is not None and device is not CPU


def first_gpu(devices: Iterable[torch.device | None]) -> torch.device:
    for device in devices:
        if device is not None and device is not CPU:
            return device
    return CPU


def gpu_index(device: Any = None) -> int:
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return thread.gpu if index is None else index


def exact(device: Any) -> torch.device:
    """A GPU with its index, or the one `CPU` object, or any other device as it is. Naming a GPU starts CUDA."""
    with unobserved():
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return CPU if device.type == "cpu" else device
        torch.cuda._lazy_init()
        if gpu_index(device) >= machine.gpus:
            raise RuntimeError(
                f"CUDA error: invalid device ordinal\nThere is no {device} among {machine.gpus} GPUs; "
                "see --gpus, or pytest's --simulated-gpus"
            )
        return torch.device("cuda", gpu_index(device))


def type_name(tensor: torch.Tensor) -> str:
    name: str = Base.type(tensor)
    return name.replace("torch.", "torch.cuda.", 1) if is_on_gpu(tensor) else name
