"""The simulated device of a tensor. It is kept on the storage, so views and `.data =` follow it."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import torch

CPU = torch.device("cpu")
Base = torch._C.TensorBase
unobserved = torch._C.DisableTorchFunction

_TAG = "_torchlint_device"


class _Machine:
    gpus = 1
    current = 0


class _Thread(threading.local):
    call_device: torch.device | None = None  # of the torch call that is running; its temporaries are made there
    python_function: Any = None  # the innermost one of torch's that the function mode has entered
    in_kernel = False  # a kernel must see the real device, or it would allocate on a GPU


machine, thread = _Machine(), _Thread()


def carrier(tensor: torch.Tensor) -> Any:
    """The object that holds the tag."""
    try:
        return Base.untyped_storage(tensor)
    except (RuntimeError, NotImplementedError):  # sparse tensors, and those of `torch.func`
        functorch = torch._C._functorch
        return carrier(functorch.get_unwrapped(tensor)) if functorch.is_functorch_wrapped_tensor(tensor) else tensor


def tag_of(holder: Any) -> torch.device | None:
    """None is for a gradient that a built-in backward made, whose device shows only once it is stored."""
    return vars(holder).get(_TAG, CPU)


def set_tag(holder: Any, device: torch.device | None) -> None:
    vars(holder)[_TAG] = device


def device_of(tensor: torch.Tensor) -> torch.device | None:
    return tag_of(carrier(tensor))


def on(tensor: torch.Tensor, device: torch.device | None) -> torch.Tensor:
    set_tag(carrier(tensor), device)
    return tensor


def is_on_gpu(tensor: torch.Tensor) -> bool:
    device = device_of(tensor)
    return device is not None and device is not CPU


def first_gpu(devices: Iterable[torch.device | None]) -> torch.device:
    return next((device for device in devices if device is not None and device is not CPU), CPU)


def gpu_index(device: Any = None) -> int:
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return machine.current if index is None else index


def exact(device: Any) -> torch.device:
    """A GPU with its index, or the one `CPU` object, or any other device as it is."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return CPU if device.type == "cpu" else device
    if gpu_index(device) >= machine.gpus:
        raise RuntimeError(
            f"CUDA error: invalid device ordinal\nThere is no {device}; the run has --gpus {machine.gpus}"
        )
    return torch.device("cuda", gpu_index(device))


def type_name(tensor: torch.Tensor) -> str:
    name: str = Base.type(tensor)
    return name.replace("torch.", "torch.cuda.", 1) if is_on_gpu(tensor) else name
