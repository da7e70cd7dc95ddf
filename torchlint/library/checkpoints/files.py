"""`torch.save` and `torch.load`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Scene
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Value
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.facts import Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.paths import constant_path
from torchlint.library.checkpoints.state_dicts import StateDict
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, record
from torchlint.library.tensor.devices import as_device, placed
from torchlint.library.tensor.tensors import Tensor, holding

Keys = tuple[object, ...]  # that lead into a checkpoint's dicts


class Loaded(NamedTuple):
    """A checkpoint, or a part of one."""

    scene: Scene
    path: str | None
    weights_only: bool | Literal["?"] | None  # None if it isn't given
    keys: Keys = ()


LOADED_FROM = Fact[Loaded](is_lost_on_change=True)


def file_name(m: Machine, value: Value) -> str | None:
    path = constant_path(m, value)
    return str(path.value).removeprefix("./") if path else None


def saved_parts(m: Machine, value: Value, keys: Keys = ()) -> Iterator[tuple[Keys, Guard, Value]]:
    """What is saved, and what is in its dicts."""
    for guard, each in m.alternatives(value):
        yield keys, guard, each
        for key, entry in each.entries.items() if isinstance(each, Dict) and len(keys) < 2 else ():
            with m.assuming(guard):
                inner = list(saved_parts(m, entry, (*keys, key)))
            yield from ((path, m.logic.both(guard, when), part) for path, when, part in inner)


def _save(m: Machine, call: Call) -> Value:
    for _, guard, part in saved_parts(m, call.argument(0, "obj")):
        if isinstance(part, StateDict):
            with m.assuming(guard):
                record(m, Act.KEEP, call.site, part)
    return NONE


def loaded_by(m: Machine, call: Call) -> Loaded:
    flag = m.narrow(call.named("weights_only"))
    value = m.constant(flag)
    weights_only: bool | Literal["?"] | None = value if isinstance(value, bool) else "?"
    if flag is ABSENT and "pickle_module" not in call.keywords:
        weights_only = None
    return Loaded(m.scene(call.site), file_name(m, call.named("f")), weights_only)


def _load(m: Machine, call: Call) -> Value:
    device = as_device(m, call.named("map_location"), "torch.load", call)
    checkpoint = holding(
        Tensor(m, placed(m, device, call.site, "the checkpoint's tensors are loaded onto {}", UNKNOWN))
    )
    LOADED_FROM.learn(checkpoint, loaded_by(m, call))
    return checkpoint


def entry_read(checkpoint: Symbol, key: Value, entry: Symbol) -> None:
    if (whole := LOADED_FROM.of(checkpoint)) and isinstance(key, Const) and not LOADED_FROM.of(entry):
        LOADED_FROM.learn(entry, whole._replace(keys=(*whole.keys, key.value)))


def register(registry: Registry) -> None:
    registry.function(_save, "torch.save")
    registry.function(_load, "torch.load")
