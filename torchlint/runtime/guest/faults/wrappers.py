"""Wrappers for the calls that nest, of which only the outermost is an event."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .. import frames
from ..tensors import is_compiling
from .events import Call, Model, Optimizer, unwrapped
from .places import is_called_by_user
from .shield import shielded, uncompiled
from .values import tensors_of
from .watch import Watch

_MAIN_THREAD = threading.get_ident()


@uncompiled
def _is_in_other_thread() -> bool:
    return threading.get_ident() != _MAIN_THREAD


def around_call(watch: Watch, original: Callable[..., Any]) -> Callable[..., Any]:
    def begin(module: nn.Module, inputs: Any, calls: list[Call]) -> None:
        model = watch.models.get(module) or watch.models.set(module, Model(module))
        if model.has_parameters:
            if not model.calls:
                watch.note_tests()
            model.calls += 1
            lines, is_training = tuple(frames.current_lines()), unwrapped(module).training
            calls.append(Call(model, inputs, lines, is_training, torch.is_grad_enabled()))
            watch.dispatch("before_call", calls[0])

    def end(call: Call, result: Any) -> None:
        watch.dispatch("after_call", call, tensors_of(result))

    def wrapper(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # In a backward pass, a checkpoint runs its layers again.
        if is_compiling() or watch.in_call or watch.in_backward or _is_in_other_thread():
            return original(module, *args, **kwargs)
        calls: list[Call] = []
        shielded(begin, module, (*args, *kwargs.values()), calls)
        watch.in_call = bool(calls)
        try:
            result = original(module, *args, **kwargs)
        finally:
            watch.in_call = False
        if calls:
            shielded(end, calls[0], result)
        return result

    return wrapper


def around_switch(watch: Watch, original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(module: nn.Module, mode: bool = True) -> Any:
        if is_compiling() or watch.in_switch:
            return original(module, mode)
        watch.emit("before_switch", module, mode)
        watch.in_switch = True
        try:
            return original(module, mode)
        finally:
            watch.in_switch = False

    return wrapper


def around_backward(watch: Watch, original: Callable[..., Any]) -> Callable[..., Any]:
    def tell(event: str, tensors: Any) -> None:
        watch.dispatch(event, tensors_of(tensors))

    def wrapper(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or watch.in_backward or _is_in_other_thread():
            return original(tensors, *args, **kwargs)
        watch.backward_passes += 1
        shielded(tell, "before_backward", tensors)
        watch.in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            watch.in_backward = False
        shielded(tell, "after_backward", tensors)
        return result

    return wrapper


def around_step(watch: Watch, original: Callable[..., Any]) -> Callable[..., Any]:
    def begin(optimizer: Any, arguments: Any, records: list[Optimizer]) -> None:
        record = record_of(watch, optimizer)
        record.steps += 1
        record.line, record.is_stepped_by_user = frames.current_line(), is_called_by_user()
        record.has_closure = any(map(callable, arguments))
        records.append(record)
        watch.dispatch("before_step", record)
        if not record.has_closure:
            watch.dispatch("gradients_ready", record)

    def end(record: Optimizer) -> None:
        watch.steps += 1
        if record.has_closure:
            watch.dispatch("gradients_ready", record)
        watch.dispatch("after_step", record)

    def wrapper(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Only the outermost counts, of optimizers that wrap others. One that steps in a hook has a single parameter.
        if is_compiling() or watch.in_step or watch.in_backward or _is_in_other_thread():
            return original(optimizer, *args, **kwargs)
        records: list[Optimizer] = []
        shielded(begin, optimizer, (*args, *kwargs.values()), records)
        watch.in_step = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            watch.in_step = False
        if records:
            shielded(end, records[0])
        return result

    return wrapper


def record_of(watch: Watch, optimizer: Any) -> Optimizer:
    """A copied optimizer is first seen when it steps."""
    record = watch.optimizers.get(optimizer)
    if record is None:
        watch.note_tests()
        record = watch.optimizers.set(optimizer, Optimizer(optimizer, frames.current_line(), next(watch.ticks)))
    return record
