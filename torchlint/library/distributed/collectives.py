"""The process group, and the calls that every process has to make."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import State, world


def _start(m: Machine, call: Call) -> Value:
    def named(backend: Value) -> Value:
        name = backend.value if isinstance(backend, Const) else None
        return Const(name, call.site, why="NCCL works on GPU tensors only")

    m.write(world(m), State.BACKEND, m.replace(call.argument(0, "backend"), named))
    return UNKNOWN


def _collective(m: Machine, spec: Spec, call: Call) -> Value:
    if call.named("group") is ABSENT:
        record(m, Act.COLLECTIVE, call.site, name=spec.short_name)
    return UNKNOWN


def register(registry: Registry) -> None:
    registry.function(_start, "torch.distributed.init_process_group")
    registry.family(_collective, "collective")
