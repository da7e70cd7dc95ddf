"""Turns the simulation on, for the rest of the process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # before the stubs: its import rejects one function that stands for several

from ..patching import wrap
from . import cuda_api, parallel
from .functions import FunctionMode
from .operators import OperatorMode
from .tags import CPU, Base, device_of, exact, is_on_gpu, machine, set_tag, tag_of, thread, unobserved


def install(gpus: int, memory: int | None) -> None:
    machine.gpus = gpus
    os.environ["USE_HUB_KERNELS"] = "0"  # or transformers fetches real CUDA kernels
    torch.compiler.set_stance("force_eager")
    cuda_api.install(memory)
    parallel.install()
    _claim("device", device_of)
    _claim("is_cuda", lambda tensor: True)
    _claim("is_cpu", lambda tensor: False)
    torch.serialization.register_package(1, _location, _restore)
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


def _location(storage: Any) -> str | None:
    device = tag_of(storage)
    return None if device is None or device is CPU else str(device)


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    set_tag(storage, exact(torch.serialization._validate_device(location, "cuda")))
    return storage


def _in_both_modes(run: Callable[[threading.Thread], None], new_thread: threading.Thread) -> None:
    with FunctionMode(), OperatorMode():
        run(new_thread)
