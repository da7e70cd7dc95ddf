"""What `torch.cuda` and `torch.accelerator` answer. Memory is never used up, and streams do nothing."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..patching import returning, wrap
from .tags import exact, gpu_index, machine, on

_NAME = "torchlint simulated GPU"
_DEFAULT_MEMORY = 16 * 2**30
_LEGACY_TYPES = "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()
_DO_NOTHING = (
    "_lazy_init init synchronize empty_cache ipc_collect reset_peak_memory_stats reset_max_memory_allocated "
    "reset_max_memory_cached reset_accumulated_memory_stats set_per_process_memory_fraction set_stream "
    "set_rng_state set_rng_state_all manual_seed manual_seed_all seed seed_all"
).split()
_ARE_ZERO = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved utilization".split()


class _Stream:
    """Stands for streams and for events: on the CPU everything has happened already."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.device = exact("cuda")
        self.record()

    def record(self, *args: Any) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _Stream) -> float:
        return (end._time - self._time) * 1000

    def record_event(self, event: _Stream | None = None) -> _Stream:
        return event or _Stream()

    synchronize = wait = wait_event = wait_stream = __enter__ = __exit__ = returning(None)
    query, is_capturing = returning(True), returning(False)


def _set_device(device: Any) -> None:
    index = torch.cuda._utils._get_device_index(device)
    if index >= 0:
        machine.current = exact(index).index


def _exchange_device(index: int) -> int:
    previous = machine.current
    _set_device(index)
    return previous if index >= 0 else -1


def _set_rng_state(set_state: Callable[[torch.Tensor], None], new_state: torch.Tensor) -> None:
    if new_state.is_cuda:
        raise TypeError("RNG state must be a torch.ByteTensor")
    set_state(new_state)


def install(memory: int | None) -> None:
    total = memory or _DEFAULT_MEMORY
    properties = SimpleNamespace(name=_NAME, major=8, minor=0, total_memory=total, multi_processor_count=1)
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": machine.gpus,
        "is_bf16_supported": True,
        "is_tf32_supported": True,
        "is_current_stream_capturing": False,
        "get_device_name": _NAME,
        "get_device_capability": (8, 0),
        "get_device_properties": properties,
        "mem_get_info": (total, total),
        "get_memory_info": (total, total),
        "memory_stats": defaultdict(int),
        "memory_summary": _NAME,
        "current_accelerator": torch.device("cuda"),
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(_ARE_ZERO, 0),
    }
    functions = {
        **{name: returning(answer) for name, answer in answers.items()},
        **dict.fromkeys(("current_device", "current_device_index"), lambda: gpu_index()),
        **dict.fromkeys(("set_device", "set_device_index"), _set_device),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), _exchange_device),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Stream),
        "stream": lambda stream: contextlib.nullcontext(),
        # There is one generator, the CPU's, whose state is saved and restored by itself.
        "get_rng_state": lambda *args, **kwargs: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state() for _ in range(machine.gpus)],
        **{f"{kind}Tensor": _legacy_type(f"{kind}Tensor") for kind in _LEGACY_TYPES},
    }
    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory, torch.accelerator):
        vars(module).update({name: function for name, function in functions.items() if hasattr(module, name)})
    torch.backends.cudnn.is_acceptable = returning(False)
    for module in (torch, torch.random):
        wrap(module, "set_rng_state", _set_rng_state)
    torch.Generator = _any_device_generator()


def _legacy_type(name: str) -> type:
    """`torch.cuda.FloatTensor` and its kin."""
    on_cpu = getattr(torch, name)

    class Legacy(type):
        dtype, is_cuda = on_cpu.dtype, True

        def __call__(cls, *args: Any, device: Any = "cuda") -> torch.Tensor:
            return on(on_cpu(*args).clone(), exact(device))

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == on_cpu.dtype

    return Legacy(name, (), {"__module__": "torch.cuda"})


def _any_device_generator() -> type:
    real = torch.Generator

    class Kind(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

    class Generator(real, metaclass=Kind):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            generator = real.__new__(cls)
            generator._claimed = torch.device(device)
            return generator

        @property
        def device(self) -> torch.device:
            return self._claimed

    return Generator
