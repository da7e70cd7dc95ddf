"""CUDA's autocast, which real torch doesn't apply to CPU tensors. The operator lists are those of torch's header."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import torch

from .tags import is_on_gpu

_OTHER_NAMES = {"__matmul__": "matmul", "__rmatmul__": "matmul", "cross_entropy_loss": "nll_loss"}


@functools.lru_cache(maxsize=None)
def _policies() -> dict[str, str]:
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text(encoding="utf-8")
    macros = re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", header.replace("\\\n", " "))
    return {operator: policy for policy, body in macros for operator in re.findall(r"\b_\((\w+)", body)}


def cast_arguments(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if name == "binary_cross_entropy":
        raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
    policy = _policies().get(_OTHER_NAMES.get(name, name), "")
    if "out" in kwargs or not (policy == "LOWER_PRECISION_FP" or policy.startswith("FP32")):
        return args, kwargs
    dtype = torch.get_autocast_dtype("cuda") if policy == "LOWER_PRECISION_FP" else torch.float32

    def cast(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(cast, value))
        is_eligible = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if is_eligible and is_on_gpu(value) else value

    return cast(args), {key: cast(value) for key, value in kwargs.items()}
