"""The trainers of transformers and trl."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import publish
from torchlint.library.events import Called


class TrainingArguments(Symbol):
    __slots__ = ("scales",)

    def __init__(self, scales: Guard) -> None:
        super().__init__()
        self.scales = scales


def _training_arguments(m: Machine, spec: Spec, call: Call) -> Value:
    is_plain = not call.unseen_keywords and not {"deepspeed", "fsdp"} & call.keywords.keys()
    return TrainingArguments(m.truth(call.keywords.get("fp16", FALSE)) if is_plain else NEVER)


class Trainer(Instance):
    """A project's subclass of a trainer."""

    __slots__ = ()

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return super().inherited_method(m, name, call)
        publish(m, Called(name, call, self))
        return UNKNOWN.call(m, call)


def register(registry: Registry) -> None:
    registry.family(lambda m, spec, call: UNKNOWN.call(m, call), "trainer")
    registry.family(_training_arguments, "training arguments")
    registry.instance(lambda m, cls, spec, site: Trainer(m, cls), "trainer")
