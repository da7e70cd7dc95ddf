"""Gradient scalers."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, TRUE, UNKNOWN, Value
from torchlint.flow.values.facts import Flag
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.timeline import Act, record, record_escape
from torchlint.library.core.world import publish, world
from torchlint.library.events import Called
from torchlint.library.tensor.tensors import as_tensors
from torchlint.library.training.optimizers import Optimizer

IS_SCALER = Flag()


class Scaler(Symbol):
    __slots__ = ("enabled", "site")

    def __init__(self, enabled: Guard, site: Site) -> None:
        super().__init__()
        self.enabled = enabled
        self.site = site
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        publish(m, Called(name, call, self))
        if name == "is_enabled":
            return m.boolean(self.enabled)
        if name == "scale":
            record(m, Act.SCALE, call.site, self, guard=self.enabled)
            return as_tensors(m, call.argument(0, "outputs", UNKNOWN), is_required=True)
        return scaler_method(m, self, name, call, self.enabled) or UNKNOWN

    def forget(self, m: Machine) -> None:
        record_escape(m, self)


def scaler_method(m: Machine, scaler: Symbol, name: str, call: Call, enabled: Guard) -> Value | None:
    if name == "update":
        record(m, Act.UPDATE, call.site, scaler)
    elif name in ("step", "unscale_"):
        for guard, optimizer in m.alternatives(call.argument(0, "optimizer", UNKNOWN)):
            with m.assuming(guard):
                record(
                    m,
                    Act.SCALER_STEP if name == "step" else Act.UNSCALE,
                    call.site,
                    scaler,
                    target=optimizer,
                    guard=enabled,
                )
                if isinstance(optimizer, Optimizer) and name == "step":
                    optimizer.step(m, call.site)
    else:
        return None
    return NONE


def _scaler(m: Machine, spec: Spec, call: Call) -> Value:
    return Scaler(m.logic.both(m.truth(call.named("enabled", TRUE)), world(m).has(m, "cuda")), call.site)


def register(registry: Registry) -> None:
    registry.family(_scaler, "scaler")
