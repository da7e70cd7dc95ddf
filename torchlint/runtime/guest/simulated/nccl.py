"""Several GPUs and several processes, as far as one process on a CPU can stand in for them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
import torch.multiprocessing

from ..patching import wrap
from ..protocol import CannotSimulate
from ..tensors import tensors_in

_COLLECTIVES = ("all_reduce", "all_gather", "all_gather_into_tensor", "broadcast", "reduce", "gather", "scatter")


class _Group:
    is_nccl_only = False  # the default group, as the program asked for it


def install() -> None:
    wrap(torch.multiprocessing, "spawn", _spawn)
    if torch.distributed.is_available():
        for name in _COLLECTIVES:
            wrap(torch.distributed, name, _collective)
        for module in (torch.distributed, torch.distributed.distributed_c10d):
            wrap(module, "init_process_group", _init_process_group)
            wrap(module, "barrier", lambda barrier, *args, device_ids=None, **kwargs: barrier(*args, **kwargs))
        wrap(
            torch.distributed, "new_group", lambda new, *args, **kwargs: new(*args[:2], **{**kwargs, "backend": "gloo"})
        )


def _spawn(spawn: Callable[..., Any], fn: Callable[..., Any], args: Any = (), nprocs: int = 1, **options: Any) -> None:
    if nprocs != 1 or not options.get("join", True):
        raise CannotSimulate("several processes that use GPUs can't be simulated")
    fn(0, *args)  # a new process would have no simulated GPU


def _init_process_group(initialize: Callable[..., None], backend: Any = None, *args: Any, **kwargs: Any) -> None:
    size = kwargs.get("world_size", -1)
    if (size if size > 0 else int(os.environ.get("WORLD_SIZE", 1))) > 1:
        raise CannotSimulate("NCCL between several ranks can't be simulated; --launcher torchrun runs a single one")
    kwargs.pop("device_id", None)
    initialize("gloo", *args, **kwargs)
    _Group.is_nccl_only = str(backend).lower() == "nccl"


def _collective(collective: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    is_default_group = kwargs.get("group") is None and not any(
        isinstance(a, torch.distributed.ProcessGroup) for a in args
    )
    if (
        _Group.is_nccl_only
        and is_default_group
        and not all(each.is_cuda for each in tensors_in((*args, *kwargs.values())))
    ):
        raise RuntimeError("No backend type associated with device type cpu")
    return collective(*args, **kwargs)
