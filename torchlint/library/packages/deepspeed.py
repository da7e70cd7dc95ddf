"""DeepSpeed's engine."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.containers import Seq
from torchlint.library.core.registry import Registry
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.nn.wrappers import placed_by_a_framework


def _deepspeed(m: Machine, call: Call) -> Value:
    m.escape(*call.values())
    on_gpu = Placement(
        Place("cuda"), (Note(call.site, "DeepSpeed moves the model to the GPU, and not its inputs"),), True
    )
    engine = m.each(call.named("model", UNKNOWN), lambda each: placed_by_a_framework(m, each, on_gpu, call.site))
    return Seq(m, "tuple", [engine, UNKNOWN, UNKNOWN, UNKNOWN])


def register(registry: Registry) -> None:
    registry.function(_deepspeed, "deepspeed.initialize")
