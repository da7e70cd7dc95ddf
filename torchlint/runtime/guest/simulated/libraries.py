"""Libraries that would load or fetch real CUDA kernels as soon as they see a GPU."""

from __future__ import annotations

import os
from types import ModuleType

from ..patching import returning, when_imported


def install() -> None:
    os.environ["USE_HUB_KERNELS"] = "0"  # transformers
    when_imported("bitsandbytes.cuda_specs", _load_the_cpu_library)


def _load_the_cpu_library(specs: ModuleType) -> None:
    """bitsandbytes' operators are dispatched by the real device, so its CPU kernels do the work."""
    vars(specs)["get_cuda_specs"] = returning(None)
