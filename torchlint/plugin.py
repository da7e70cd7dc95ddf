"""What a plugin may use, as docs/extending.md describes it. torchlint's own rules are made of the same parts."""

from torchlint.fixes.patch import Patch, add_argument, append, replace
from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Remark, Scene, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library.events import Assigned, Called, Combined, Converted, Read
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.optimizers import Optimizer
from torchlint.rules.plugins.loading import Detectors
from torchlint.rules.rule import Context, Report, rule

__all__ = [
    "ABSENT",
    "FLOATS",
    "UNKNOWN",
    "Assigned",
    "Call",
    "Called",
    "Combined",
    "Const",
    "Context",
    "Converted",
    "Detectors",
    "Event",
    "Guard",
    "KnownDType",
    "Machine",
    "Module",
    "Note",
    "Optimizer",
    "Patch",
    "Placement",
    "Read",
    "Remark",
    "Report",
    "Scene",
    "Site",
    "Tensor",
    "Value",
    "add_argument",
    "append",
    "cases",
    "placement_of",
    "replace",
    "rule",
]
