"""Tells errors that come from the lack of a real GPU from the program's own, and its device errors from the rest."""

from __future__ import annotations

import re

from .frames import causes
from .protocol import CannotSimulate

_NEEDS_REAL_CUDA = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs are available|has no attribute '_(cuda|nccl|cudart|scatter)"
    r"|dummy base class|libcud|nvcc|CUDA_HOME|NCCL|not linked with support for cuda|from the 'CUDA' backend"
    r"|ATen_cuda|[Tt]riton|flash.?attn|bitsandbytes|xformers|[Mm]ust be a CUDA tensor|is_cuda\(\)"
    r"|not implemented for '(Half|BFloat16)'"
)
_ABOUT_DEVICES = re.compile(r"same device|\bcuda:\d|torch\.cuda\.\w+Tensor|on a CUDA device|\bmps:\d")


def is_about_devices(error: BaseException) -> bool:
    return bool(_ABOUT_DEVICES.search(str(error)))


def is_beyond_the_simulation(error: BaseException) -> bool:
    return any(isinstance(each, CannotSimulate) or _NEEDS_REAL_CUDA.search(str(each)) for each in causes(error))
