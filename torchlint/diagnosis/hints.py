"""Advice that the numbers and names in an error's message narrow down."""

from __future__ import annotations

import re
from collections.abc import Callable

_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_AMOUNT = r"([\d.]+) (bytes|[KMG]iB)"
_MOSTLY = 0.6


def _for_dtypes(message: str) -> str | None:
    if re.search(r"\b[Dd]ouble|float64", message):
        return "one of them is float64, as NumPy's floats are: cast it with `.float()`"
    if re.search(r"Half|BFloat16|float16", message):
        return "one of them has 16 bits, as a checkpoint's weights may: cast the input to the model's dtype"
    if re.search(r"Byte|unsigned char|uint8", message):
        return "one of them is uint8, as an image is: cast it with `.float()`, and scale it"
    return None


def _bytes(message: str, *patterns: str) -> float | None:
    found = next(filter(None, (re.search(each.format(_AMOUNT), message) for each in patterns)), None)
    return float(found[1]) * _UNITS[found[2]] if found and found[1].count(".") < 2 and found[1] != "." else None


def _for_memory(message: str) -> str | None:
    wanted, free = _bytes(message, "Tried to allocate {}"), _bytes(message, "{} (?:is )?free")
    total = _bytes(message, "total capac\\w+ of {}", "{} total capacity")
    held = _bytes(message, "{} is allocated by PyTorch", "{} already allocated")
    idle = _bytes(message, "{} is reserved by PyTorch but unallocated")
    if wanted is None or total is None:
        return None
    if wanted > total:
        return "this one tensor is larger than the GPU: look for a broadcast or an attention map that grows as a square"
    if held is not None and free is not None and held + (idle or 0) + free < _MOSTLY * total and idle is not None:
        return "most of the GPU is held by other processes: see `nvidia-smi`, and give each rank a GPU of its own"
    if idle is not None and idle > max(wanted, (1 - _MOSTLY) * total / 2):
        return "enough is reserved, but in pieces: set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`"
    return None


def _for_timeouts(message: str) -> str | None:
    if re.search(r"SeqNum=1,", message):
        return "this is the job's first collective: see that every rank starts, and that NCCL can reach the others"
    if re.search(r"OpType=ALLREDUCE, NumelIn=1,", message):
        return "it is a barrier, or a sum of one number: look for long work on one rank, such as an evaluation"
    return None


def _for_labels(message: str) -> str | None:
    found = re.search(r"Target (-\d+|255) is", message)
    return f"if {found[1]} marks what is to be left out, pass `ignore_index={found[1]}`" if found else None


def _for_kernels(message: str) -> str | None:
    if "ALLOC_FAILED" in message:
        return "cuBLAS also says this when the GPU is full: see `nvidia-smi`, and else run on the CPU for the index"
    return None


# By the name of the known error.
HINTS: dict[str, Callable[[str], str | None]] = {
    "mixed-dtypes": _for_dtypes,
    "out-of-memory": _for_memory,
    "label-out-of-range": _for_labels,
    "device-side-assert": _for_kernels,
    "collective-timeout": _for_timeouts,
}
