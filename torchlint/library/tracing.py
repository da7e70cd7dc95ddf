"""Branches for a tracer or an exporter, which run on the CPU or on proxies, and not when the model is trained."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, Value
from torchlint.library.world import models


@models(
    "torch.jit.is_tracing",
    "torch.onnx.is_in_onnx_export",
    "torchvision._is_tracing",
    "transformers.file_utils.is_torch_fx_proxy",
    "transformers.utils.is_torch_fx_proxy",
)
def _is_traced(m: Machine, call: Call) -> Value:
    return FALSE
