"""Lightning's module. Its trainer moves it, and runs the loop."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, Value
from torchlint.library.core.registry import Registry
from torchlint.library.facts.devices import CPU
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.devices import Device, device_of


class LightningModule(Module):
    __slots__ = ()

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        function = m.frame.function
        if name != "device":
            return super().inherited_attribute(m, name)
        if function and function.syntax.name == "__init__" and (site := m.reading(name)):
            return Device(
                CPU, provisional=Note(site, "in `__init__` this is still the CPU: the trainer moves the module later")
            )
        return device_of(m, m.narrow(self.placement), self)

    def unknown_method(self, m: Machine, name: str, call: Call) -> Value:
        return NONE if name in ("save_hyperparameters", "log", "log_dict") else super().unknown_method(m, name, call)


def register(registry: Registry) -> None:
    registry.instance(lambda m, cls, spec, site: LightningModule(m, cls, site), "lightning module")
