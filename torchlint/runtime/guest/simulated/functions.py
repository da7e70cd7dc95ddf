"""Above autograd: takes the device out of each call of torch, and puts it on the result as a tag."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils import _device

from ..tensors import tensors_in
from .autocast import cast_arguments
from .tags import CPU, Base, device_of, exact, first_gpu, on, thread
from .transfers import REPLACEMENTS, move

_PROPERTIES = "shape dtype ndim layout is_sparse is_meta is_leaf requires_grad grad_fn".split()
_DEVICE_PLAYS_NO_PART = frozenset(
    [
        Base.dim,
        Base.size,
        Base.numel,
        Base.is_floating_point,
        Base.is_complex,
        torch.is_complex,
        torch._C._set_grad_enabled,
    ]
    + [getattr(Base, name).__get__ for name in _PROPERTIES]
)
_TAKE_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_MAY_SHARE_MEMORY = (torch.as_tensor, torch.asarray)
_BUILT_OUTSIDE_THE_DISPATCHER = (torch.tensor, Base.new_tensor, Base.new)


class FunctionMode(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DEVICE_PLAYS_NO_PART:
            return func(*args, **kwargs)
        if type(func) is FunctionType and func is not thread.python_function:
            return self._enter(func, types, args, kwargs)
        outer = thread.call_device
        thread.call_device = first_gpu(map(device_of, tensors_in((*args, *kwargs.values()))))
        try:
            replacement = REPLACEMENTS.get(func)
            return replacement(*args, **kwargs) if replacement else _call(func, args, kwargs)
        finally:
            thread.call_device = outer

    def _enter(self, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        """A mode is normally off inside the function that it handles, such as `F.linear` or `backward`."""
        outer, thread.python_function = thread.python_function, func
        try:
            with self:
                result = redispatch_function(func, types, args, kwargs)
        finally:
            thread.python_function = outer
        if func is torch.autograd.grad:
            for gradient, tensor in zip(result, tensors_in(args[1:2])):
                if isinstance(gradient, torch.Tensor) and device_of(gradient) is None:
                    on(gradient, device_of(tensor))
        return result


def _call(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    device = kwargs.get("device")
    if func in _device._device_constructors():
        device = _device.CURRENT_DEVICE if device is None else device
        if not (func in _TAKE_DATA and args and isinstance(args[0], torch.Tensor)):
            thread.call_device = CPU  # `torch.arange(size_on_gpu)` is made on the CPU
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    if device is None:
        if thread.call_device is not CPU and torch.is_autocast_enabled("cuda"):
            args, kwargs = cast_arguments(func.__name__, args, kwargs)
        result = func(*args, **kwargs)
        return (
            on(result, thread.call_device)
            if func in _BUILT_OUTSIDE_THE_DISPATCHER and thread.call_device is not CPU
            else result
        )
    target = exact(device)
    if target.type not in ("cpu", "cuda"):
        return func(*args, **kwargs)
    thread.call_device = target
    result = func(*args, **{**kwargs, "device": CPU})
    if not isinstance(result, torch.Tensor) or device_of(result) == target:
        return result
    return move(result, target) if func in _MAY_SHARE_MEMORY else on(result, target)
