"""Libraries that would load or fetch real CUDA kernels as soon as they see a GPU."""

from __future__ import annotations

import logging
import os
from types import ModuleType

from ..patching import returning, when_imported


def install() -> None:
    os.environ["USE_HUB_KERNELS"] = "0"  # transformers
    when_imported("bitsandbytes.cuda_specs", _load_the_cpu_library)
    # torch misses Triton wherever `torch.version.cuda` is set.
    logging.getLogger("torch.utils.flop_counter").addFilter(lambda record: "triton not found" not in str(record.msg))


def _load_the_cpu_library(specs: ModuleType) -> None:
    """bitsandbytes' operators are dispatched by the real device, so its CPU kernels do the work."""
    vars(specs)["get_cuda_specs"] = returning(None)
