"""NVTX ranges and profilers. They see the CPU's work, and no kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..patching import returning, wrap


def install() -> None:
    torch.cuda.nvtx._nvtx = _nvtx()
    wrap(torch.autograd.profiler.profile, "__init__", _profile_the_cpu)
    wrap(torch.autograd.profiler.emit_nvtx, "__init__", lambda init, self, *args, **kwargs: init(self, enabled=False))


def _nvtx() -> SimpleNamespace:
    ranges: list[str] = []
    handles = itertools.count(1)

    def push(name: str) -> int:
        ranges.append(name)
        return len(ranges) - 1

    def pop() -> int:
        depth = len(ranges) - 1
        del ranges[-1:]
        return depth

    return SimpleNamespace(
        rangePushA=push,
        rangePop=pop,
        **dict.fromkeys(("rangeStartA", "deviceRangeStart"), lambda *args: next(handles)),
        **dict.fromkeys(("rangeEnd", "deviceRangeEnd", "markA"), returning(None)),
    )


def _profile_the_cpu(initialize: Callable[..., None], profile: Any, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    initialize(profile, *args, **{**kwargs, "use_device": None, "use_cpu": True})
