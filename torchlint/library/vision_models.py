"""Ready-made models from torchvision and timm."""

from __future__ import annotations

import re

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.modules import Module
from torchlint.library.tensors import as_tensors
from torchlint.library.traits import NOT_SCALAR
from torchlint.library.weighted import give_traits, new_weights, run_weights, strict_output
from torchlint.library.world import models

_DEPENDS_ON_MODE = re.compile("resne|vgg|alexnet|densenet|mobilenet|efficientnet")


class PrebuiltModel(Module):
    """A model from torchvision or timm: its layers can't be seen, and it doesn't move its input."""

    __slots__ = ("depends_on_mode",)

    def __init__(self, m: Machine, call: Call, name: str) -> None:
        super().__init__(m, None, call.site, new_weights(m, call))
        self.depends_on_mode = bool(_DEPENDS_ON_MODE.search(name)) and "norm_layer" not in call.keywords
        give_traits(m, self, call)

    def forward(self, m: Machine, call: Call) -> Value:
        given = as_tensors(m, call.argument(0, "x")), call.site_of(0, "x")
        return strict_output(m, self, call, given, run_weights(m, self, call, [given], NOT_SCALAR))


@models("timm.create_model", "timm.models.create_model")
def _from_timm(m: Machine, call: Call) -> Value:
    return PrebuiltModel(m, call, str(m.constant(call.argument(0, "model_name"))))
