"""Learning-rate schedulers."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, UNKNOWN, Value, certainty
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Detail, record
from torchlint.library.core.world import publish, world
from torchlint.library.events import Called


class Scheduler(Symbol):
    __slots__ = ("kind", "made_with", "optimizer", "site")

    def __init__(self, kind: str, optimizer: Value, call: Call) -> None:
        super().__init__()
        self.kind = kind
        self.optimizer = optimizer
        self.made_with = call
        self.site = call.site
        self.excluded = (None,)
        MADE_BY.learn(self, f"torch.optim.lr_scheduler.{kind}")

    def is_instance(self, m: Machine, name: str) -> Guard:
        kind = name.rpartition(".")[2]
        are_classes = all(
            spec_of(f"torch.optim.lr_scheduler.{each}").model == "scheduler" for each in (kind, self.kind)
        )
        return certainty(kind == self.kind) if are_classes else super().is_instance(m, name)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "step":
            return super().call_method(m, name, call)
        publish(m, Called(name, call, self))
        record(m, Act.STEP, call.site, self, detail=Detail.WITH_ARGUMENT if call.values() else None)
        return NONE


def _scheduler(m: Machine, spec: Spec, call: Call) -> Value:
    world(m).has_a_scheduler = True
    return Scheduler(spec.short_name, m.narrow(call.argument(0, "optimizer", UNKNOWN)), call)


def register(registry: Registry) -> None:
    registry.family(_scheduler, "scheduler")
