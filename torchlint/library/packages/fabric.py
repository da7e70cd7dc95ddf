"""Lightning's `Fabric`, which places what it is given and leaves the loop to the program."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, record
from torchlint.library.distributed.ranks import global_rank, is_main_process
from torchlint.library.facts.roles import IS_DEVICE
from torchlint.library.training.optimizers import Optimizer

FABRIC = "lightning.Fabric"


class Fabric(Symbol):
    __slots__ = ()

    def __init__(self) -> None:
        super().__init__()
        self.excluded = (None,)
        TYPE.learn(self, FABRIC)
        device = self.cells["device"] = Symbol()
        device.excluded = (None,)
        IS_DEVICE.learn(device)

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "global_rank":
            return global_rank(m, m.reading(name) or m.statement)
        return is_main_process(m) if name == "is_global_zero" else self.cell(name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "barrier":
            record(m, Act.COLLECTIVE, call.site, name=name)
        if spec_of(f"{FABRIC}.{name}").arguments == "unchanged":
            return UNKNOWN
        result = super().call_method(m, name, call)
        if name not in ("setup", "setup_optimizers") or call.unseen_positional or not call.positional:
            return result
        wrapped = [each if isinstance(each, Optimizer) else UNKNOWN for each in map(m.narrow, call.positional)]
        return Seq(m, "tuple", wrapped) if len(wrapped) > 1 else wrapped[0]


def register(registry: Registry) -> None:
    registry.function(lambda m, call: Fabric(), FABRIC)
