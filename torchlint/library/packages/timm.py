"""timm's models."""

from __future__ import annotations

import re

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.core.registry import Registry
from torchlint.library.nn.weights import PrebuiltModel

_HAS_DROPOUT_OR_BATCH_NORM = re.compile("resne|vgg|alexnet|densenet|mobilenet|efficientnet")


def _create_model(m: Machine, call: Call) -> Value:
    name = str(m.constant(call.named("model_name")))
    return PrebuiltModel(m, call, depends_on_mode=bool(_HAS_DROPOUT_OR_BATCH_NORM.search(name)))


def register(registry: Registry) -> None:
    registry.function(_create_model, "timm.create_model")
