"""Turns the simulation on, for the rest of the process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # before the stubs: its import rejects one function that stands for several

from ..patching import wrap
from . import checkpoints, cuda_api, data_parallel, nccl
from .functions import FunctionMode
from .operators import OperatorMode
from .tags import Base, device_of, is_on_gpu, machine, thread, unobserved


def install(gpus: int, memory: int | None, writes_are_real: bool) -> None:
    machine.gpus = gpus
    os.environ["USE_HUB_KERNELS"] = "0"  # or transformers fetches real CUDA kernels
    torch.compiler.set_stance("force_eager")
    cuda_api.install(memory)
    data_parallel.install()
    nccl.install()
    _claim("device", device_of)
    _claim("is_cuda", lambda tensor: True)
    _claim("is_cpu", lambda tensor: False)
    checkpoints.install(writes_are_real)
    wrap(threading.Thread, "_bootstrap_inner", _in_both_modes)
    FunctionMode().__enter__()
    OperatorMode().__enter__()


def _claim(name: str, on_a_gpu: Callable[[torch.Tensor], Any]) -> None:
    """On the class, because hooks that torch's C++ calls run with the function mode off."""
    real = getattr(Base, name).__get__

    def get(tensor: torch.Tensor) -> Any:
        with unobserved():
            return on_a_gpu(tensor) if not thread.in_kernel and is_on_gpu(tensor) else real(tensor)

    setattr(torch.Tensor, name, property(get))


def _in_both_modes(run: Callable[[threading.Thread], None], new_thread: threading.Thread) -> None:
    with FunctionMode(), OperatorMode():
        run(new_thread)
