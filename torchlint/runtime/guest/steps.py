"""Stops a program after a few steps, and records the numbers by which two runs are compared."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from .patching import when_imported, wrap
from .tensors import tensors_in

# A model may run many times in training mode before its optimizer exists.
_TRAINING_CALLS_FOR_EACH_STEP = 20
_MAX_OBSERVATIONS = 200


class Enough(BaseException):
    """Not an Exception, so that the program's own handlers let it through."""


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)
    when_imported("numpy.random", lambda module: module.seed(0))


class Watcher:
    """Counts optimizer steps or, in a program that has no optimizer, top-level calls of a model."""

    def __init__(self, limit: int | None, observed: dict[str, list[float]] | None) -> None:
        self._limit = limit or float("inf")
        self._observed = observed
        self._steps = 0
        self._calls = 0.0
        self._optimizers: set[type] = set()
        self._active = threading.local()

    def install(self) -> None:
        wrap(torch.optim.Optimizer, "__init__", self._new_optimizer)
        wrap(torch.nn.Module, "__call__", self._call)
        wrap(torch.autograd, "backward", self._backward)

    @contextmanager
    def _entering(self, what: str) -> Iterator[bool]:
        """Yields whether this is the outermost call of its kind."""
        was_active = getattr(self._active, what, False)
        setattr(self._active, what, True)
        try:
            yield not was_active and threading.current_thread() is threading.main_thread()
        finally:
            setattr(self._active, what, was_active)

    def _new_optimizer(self, initialize: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        if type(optimizer) not in self._optimizers:  # the global step hook is newer than torch 1.13
            self._optimizers.add(type(optimizer))
            wrap(type(optimizer), "step", self._step)

    def _step(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        with self._entering("step") as is_outermost:
            result = step(optimizer, *args, **kwargs)
        if is_outermost:
            self._steps += 1
            self._observe("parameters", [each for group in optimizer.param_groups for each in group["params"]])
            if self._steps >= self._limit:
                raise Enough
        return result

    def _call(self, call: Callable[..., Any], module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if self._optimizers or getattr(self._active, "call", False):
            return call(module, *args, **kwargs)
        with self._entering("call") as is_outermost:
            result = call(module, *args, **kwargs)
        if is_outermost and next(module.parameters(), None) is not None:
            self._observe("outputs", tensors_in(result.values() if isinstance(result, Mapping) else [result]))
            self._calls += 1 / _TRAINING_CALLS_FOR_EACH_STEP if module.training and torch.is_grad_enabled() else 1
            if self._calls >= self._limit:
                raise Enough
        return result

    def _backward(self, backward: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
        with self._entering("backward") as is_outermost:
            if is_outermost and self._has_room("losses"):
                assert self._observed is not None
                self._observed["losses"] += [float(each.detach().sum()) for each in tensors_in([tensors])]
            backward(tensors, *args, **kwargs)

    def _has_room(self, kind: str) -> bool:
        return self._observed is not None and len(self._observed.setdefault(kind, [])) < _MAX_OBSERVATIONS

    def _observe(self, kind: str, tensors: list[torch.Tensor]) -> None:
        """Two sums stand for the values: one of sizes, and one that changes with their signs and order."""
        if not self._has_room(kind):
            return
        assert self._observed is not None
        size = pattern = 0.0
        for tensor in tensors:
            if tensor.layout == torch.strided and not tensor.is_meta and not tensor.is_complex():
                values = tensor.detach().cpu().double().flatten()
                size += float(values.abs().sum())
                pattern += float(values[::2].clamp(min=0).sum() + values[::3].abs().sum())
        self._observed[kind] += [size, pattern]
