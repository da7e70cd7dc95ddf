"""Tells errors that come from the lack of a real GPU from the program's own, and its device errors from the rest.

A word in a message decides nothing. It takes torch's or the driver's own sentence, or a library that is all kernels.
"""

from __future__ import annotations

import dis
import re
from types import TracebackType

from . import frames
from .protocol import CannotSimulate

_NO_CUDA = re.compile(
    r"\bCannotSimulate: "  # in the traceback of another process
    r"|not compiled with CUDA|compiled without CUDA|not linked with support for cuda|without ATen_cuda library"
    r"|Found no NVIDIA driver|No CUDA GPUs are available(?!,)|CUDA driver version is insufficient"
    r"|module 'torch\._C' has no attribute '_(cuda|nccl|scatter|gather|broadcast)|cannot import name '_cuda"
    r"|Tried to instantiate dummy base class|with arguments from the '(Sparse\w*|Quantized)?CUDA' backend"
    r"|libcud\w+\.so\S* cannot (open|found)|CUDA_HOME (environment variable is not set|does not exist)"
    r"|No such file or directory: '\S*(nvcc|nvidia-smi)'|NVML Shared Library Not Found|no CUDA-capable device"
    r"|Storage device not recognized: cuda|Cannot access accelerator device when none is available"
    r"|doesn't have NCCL built in|ProcessGroupNCCL is only supported with GPUs"
)
_EXTENSION_WANTS_CUDA = re.compile(r"[Mm]ust be (a CUDA tensor|on CUDA)|\.is_cuda\(\)|Not implemented on the CPU")
_KERNEL_LIBRARIES = "triton flash_attn flash_attn_2_cuda xformers cupy pycuda apex transformer_engine".split()
_GPU_PACKAGES = re.compile(rf"\b({'|'.join(_KERNEL_LIBRARIES)}|bitsandbytes)\b".replace("_", ".?"), re.IGNORECASE)
_ABOUT_DEVICES = re.compile(
    r"same device|\bcuda:\d|torch\.cuda\.\w+Tensor|on a CUDA device|\bmps:\d|device type for generator"
)


def is_about_devices(error: BaseException) -> bool:
    return bool(_ABOUT_DEVICES.search(str(error)))


def is_beyond_the_simulation(error: BaseException) -> bool:
    return limit_behind(error) is not None


def limit_behind(error: BaseException) -> BaseException | None:
    """The error, or the one that led to it, if it comes from the lack of a real GPU."""
    for each in frames.causes(error):
        if _needs_a_real_gpu(each):
            return each
        place = _innermost(each)
        if each.__cause__ is None and place is not None and _is_users(place) and not _is_raise(place):
            break  # the program handled the earlier errors, and then failed by itself
    return None


def is_raised_by_the_program(error: BaseException) -> bool:
    place = _innermost(error)
    return place is not None and _is_users(place) and _is_raise(place)


def _needs_a_real_gpu(error: BaseException) -> bool:
    if isinstance(error, CannotSimulate):
        return True
    text, place = str(error), _innermost(error)
    if is_raised_by_the_program(error):
        return False
    if _NO_CUDA.search(text):
        return True
    if isinstance(error, ImportError):  # a GPU machine would have these packages
        return bool(_GPU_PACKAGES.search(error.name.partition(".")[0] if error.name else text))
    if place is None:
        return False
    module = str(place.tb_frame.f_globals.get("__name__"))
    is_in_kernels = module.partition(".")[0] in _KERNEL_LIBRARIES or module == "bitsandbytes.cextension"
    return (is_in_kernels and not _is_users(place)) or bool(_EXTENSION_WANTS_CUDA.search(text))


def _innermost(error: BaseException) -> TracebackType | None:
    entries = frames.entries(frames.without_our_frames(error.__traceback__))
    return entries[-1] if entries else None


def _is_users(place: TracebackType) -> bool:
    return frames.is_users(place.tb_frame.f_code.co_filename)


def _is_raise(place: TracebackType) -> bool:
    """Whether the code there raised the error itself, by `raise` or `assert`."""
    return dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"
