"""The trainers of transformers and trl."""

from __future__ import annotations

from collections.abc import Iterable

from torchlint.flow.arguments import Call
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, UNKNOWN, Obj, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.keywords import keywords_of
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import FrozenAdapter, Tuning
from torchlint.library.facts.lookup import cases

TRAIN = "start training"  # the name of a `Called` for the `train` of a library's trainer


class TrainingArguments(Symbol):
    __slots__ = ("batch_size", "scales")

    def __init__(self, scales: Guard, batch_size: Value) -> None:
        super().__init__()
        self.scales = scales
        self.batch_size = batch_size


def _training_arguments(m: Machine, spec: Spec, call: Call) -> Value:
    is_plain = not call.unseen_keywords and not {"deepspeed", "fsdp"} & call.keywords.keys()
    scales = m.truth(call.keywords.get("fp16", FALSE)) if is_plain else NEVER
    return TrainingArguments(scales, call.named("per_device_train_batch_size"))


class LibraryTrainer(Symbol):
    """What it was given stays as it was set up, until it trains or the code reaches into it."""

    __slots__ = ("arguments", "spec")

    def __init__(self, spec: Spec, arguments: Call) -> None:
        super().__init__()
        self.spec = spec
        self.arguments = arguments
        self.excluded = (None,)

    def parts(self) -> Iterable[Value]:
        return (*super().parts(), *self.arguments.values())

    def attribute(self, m: Machine, name: str) -> Value:
        m.escape(*self.arguments.values())
        return super().attribute(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.arguments = Call(self.arguments.site, unseen_keywords=self.arguments.values())
        super().set_attribute(m, name, value)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "train":
            publish(m, Called(TRAIN, call, self))
        return super().call_method(m, name, call)


def _trainer(m: Machine, spec: Spec, call: Call) -> Value:
    """Its arguments escape, all but what it is known to leave alone."""
    may_adapt = "peft_config" in (keywords_of(spec.name) or ()) and call.named("peft_config") is not ABSENT
    leaves_setup = spec.leaves_setup and not may_adapt
    keys = {*Tuning} if leaves_setup else {Tuning.OWN_VOCABULARY}
    if spec.sets_pad_token:
        keys -= {Tuning.PAD_TOKEN, Tuning.PADDING_SIDE, Tuning.OWN_CONFIG}
    kept = [
        (owner, key, value)
        for owner in m.reachable(call.values())
        if isinstance(owner, Obj)
        for key, value in owner.cells.items()
        if key in keys or (leaves_setup and key is State.GRADIENT and cases(m, value, FrozenAdapter))
    ]
    UNKNOWN.call(m, call)
    for owner, key, value in kept:
        m.overwrite(owner, key, value)
    return LibraryTrainer(spec, call)


class Trainer(Instance):
    """A project's subclass of a trainer."""

    __slots__ = ()

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return super().inherited_method(m, name, call)
        publish(m, Called(name, call, self))
        return UNKNOWN.call(m, call)


def register(registry: Registry) -> None:
    registry.family(_trainer, "trainer")
    registry.family(_training_arguments, "training arguments")
    registry.instance(lambda m, cls, spec, site: Trainer(m, cls), "trainer")
