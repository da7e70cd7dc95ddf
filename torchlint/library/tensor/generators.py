"""`torch.Generator`, which draws numbers on one kind of device only."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.world import publish
from torchlint.library.events import Applied
from torchlint.library.facts.devices import CPU, Placement
from torchlint.library.tensor.devices import as_device, device_of, placed

GENERATOR = "torch.Generator"


class Generator(Symbol):
    __slots__ = ("placement",)

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__()
        device = as_device(m, call.argument(0, "device"), GENERATOR, call)
        on_the_cpu = Placement(CPU, (Note(call.site, "a generator is for the CPU, unless it is given a device"),))
        self.placement = placed(m, device, call.site, "this generator is for {}", on_the_cpu)
        self.excluded = (None,)
        MADE_BY.learn(self, GENERATOR)

    def attribute(self, m: Machine, name: str) -> Value:
        return device_of(m, m.narrow(self.placement), self) if name == "device" else super().attribute(m, name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return self if name == "manual_seed" else super().call_method(m, name, call)


def draw(m: Machine, placement: Value, call: Call) -> None:
    """The call makes a tensor in this place, perhaps with a generator."""
    if "generator" in call.keywords:
        operands = [(call.keywords["generator"], call.site_named("generator")), (placement, None)]
        publish(m, Applied("draw", operands, call.site))
