"""The fake tensors that Dynamo and `torch.export` trace with. They too are on the CPU, and carry a tag.

With a real CUDA device on one, autograd would abort the process.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter

from ..patching import when_imported, wrap
from .functions import FunctionMode
from .operators import OperatorMode
from .tags import device_of, is_on_gpu, on, real_devices


def install() -> None:
    wrap(FakeTensorConverter, "from_real_tensor", _make_fake)
    when_imported("torch._dynamo", _teach_dynamo)


def _make_fake(make: Callable[..., Any], converter: Any, mode: Any, t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    with real_devices():
        fake = make(converter, mode, t, *args, **kwargs)
    return on(fake, device_of(t)) if is_on_gpu(t) else fake


def _teach_dynamo(dynamo: Any) -> None:
    wrap(dynamo.utils, "run_node", _run_node)
    for name in ("device", "is_cuda"):
        wrap(dynamo.variables.TensorVariable, f"method_attr_{name}", functools.partial(_get_claim, name))


def _run_node(run: Callable[..., Any], *args: Any) -> Any:
    with FunctionMode(), OperatorMode():
        return run(*args)


def _get_claim(name: str, get: Callable[..., Any], variable: Any, tracer: Any) -> Any:
    fake = variable.as_proxy().node.meta.get("example_value")
    if not (isinstance(fake, torch.Tensor) and is_on_gpu(fake)):
        return get(variable, tracer)
    return torch._dynamo.variables.ConstantVariable.create(device_of(fake) if name == "device" else True)
