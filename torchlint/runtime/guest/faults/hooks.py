"""Patches torch, so that what a training loop does becomes events.

Each wrapper is a plain function with code of its own, which Dynamo passes through. None is a hook on a module: those
turn fast paths off, and are copied and pickled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler

from ..tensors import is_compiling
from .shield import shielded, uncompiled
from .watch import Watch
from .wrappers import around_backward, around_call, around_step, around_switch, record_of


def install(watch: Watch) -> None:
    stepping: set[type] = set()

    def made(_: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        record_of(watch, optimizer)
        if type(optimizer) not in stepping:  # the global step hook is newer than torch 1.13
            stepping.add(type(optimizer))
            _patch(type(optimizer), "step", functools.partial(around_step, watch))

    def loaded(result: Any, module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        watch.note_tests()
        watch.dispatch("loaded", module, state_dict, result)

    def group_added(_: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        watch.dispatch("group_added", optimizer.param_groups[-1]["params"])

    def with_receiver(event: str) -> Callable[..., None]:
        return lambda _, receiver, *args, **kwargs: watch.dispatch(event, receiver)

    _patch(nn.Module, "__call__", functools.partial(around_call, watch))
    _patch(nn.Module, "train", functools.partial(around_switch, watch))
    _patch(torch.autograd, "backward", functools.partial(around_backward, watch))
    _after(torch.optim.Optimizer, "__init__", made)
    _after(torch.optim.Optimizer, "add_param_group", group_added)
    _after(nn.Module, "load_state_dict", loaded)
    _after(nn.Module, "register_parameter", with_receiver("parameter_registered"))
    _after(nn.parallel.DistributedDataParallel, "__init__", with_receiver("wrapped_in_ddp"))
    _after(torch.utils.data.DataLoader, "__iter__", with_receiver("epoch_began"))
    for owner in (nn.Module, torch.optim.Optimizer):
        _after(owner, "zero_grad", lambda *args, **kwargs: watch.dispatch("cleared"))
    # Every scheduler's `step` enters this, and the warnings of `step` itself keep pointing at the user's line.
    entered = getattr(lr_scheduler, "_enable_get_lr_call", None)
    _after(entered, "__enter__", lambda _, context: watch.dispatch("scheduled", context.o))


def _patch(owner: Any, name: str, wrapper_of: Callable[[Any], Callable[..., Any]]) -> None:
    original = getattr(owner, name, None)
    if original is not None:
        setattr(owner, name, functools.wraps(original)(uncompiled(wrapper_of(original))))


def _after(owner: Any, name: str, tell: Callable[..., None]) -> None:
    def wrapper_of(original: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not is_compiling():
                shielded(functools.partial(tell, result, *args, **kwargs))
            return result

        return wrapper

    _patch(owner, name, wrapper_of)
