"""What `state_dict()` and `load_state_dict()` give."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoint_events import Content, SnapshotOutdated, UsedAsModel
from torchlint.library.modules import Module, module_method
from torchlint.library.optimizers import Optimizer
from torchlint.library.roles import IS_MODULE
from torchlint.library.step_order import stepped
from torchlint.library.timeline import Act, Action, Timeline, record, reviews
from torchlint.library.training_calls import Scheduler

ONLY_A_MODEL_HAS = ("eval", "train", "parameters", "state_dict", "load_state_dict", "named_parameters")
A_DICT_LACKS = (*ONLY_A_MODEL_HAS, "to", "cuda", "cpu", "half", "float", "__call__")


class Snapshot(Symbol):
    """What `state_dict()` gives: the live tensors, and no copies."""

    __slots__ = ("content", "is_edited", "site")

    def __init__(self, site: Site, prefix: str | None) -> None:
        super().__init__()
        self.site = site
        self.is_edited = False
        self.content = Content("weights", Note(site, "this is a dict of weights"), prefix)
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in A_DICT_LACKS and self.content.note:
            m.emit(UsedAsModel(m.scene(call.site), name, self.content.note))
        return self if name == "copy" else super().call_method(m, name, call)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return NEVER if name.startswith("torch.") else super().is_instance(m, name)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self.forget(m)
        super().set_item(m, key, value)

    def forget(self, m: Machine) -> None:
        self.content = self.content._replace(prefix=None)
        self.is_edited = True


class KeyReport(Symbol):
    """What a module's `load_state_dict` returns."""

    __slots__ = ("note",)

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.note = Note(site, "this returns a report of missing keys, and not the model")

    def call(self, m: Machine, call: Call) -> Value:
        return self.call_method(m, "__call__", call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in A_DICT_LACKS:
            m.emit(UsedAsModel(m.scene(call.site), name, self.note))
        return UNKNOWN


def key_prefixes(m: Machine, module: Value, depth: int = 3) -> list[str | None]:
    found: list[str | None] = []
    for _, each in m.alternatives(module):
        if not isinstance(each, Module) or each.key_prefix is None or each.stands_for or not depth:
            found.append(None)
        elif each.wrapped is None:
            has_own = "module" in each.cells or (each.cls is not None and each.cls.has_unknown_base)
            found.append(None if has_own or "Parallel" in str(each.cls and each.cls.external_bases) else "")
        else:
            found += [
                None if inner is None else each.key_prefix + inner for inner in key_prefixes(m, each.wrapped, depth - 1)
            ]
    return found


@module_method("state_dict")
def _state_dict(m: Machine, module: Module, name: str, call: Call) -> Value:
    prefixes = set(key_prefixes(m, module))
    return UNKNOWN if call.values() else snapshot(m, module, prefixes.pop() if len(prefixes) == 1 else None, call)


def snapshot(m: Machine, owner: Value, prefix: str | None, call: Call) -> Value:
    weights = Snapshot(call.site, prefix)
    if isinstance(owner, Module) or (IS_MODULE.holds(owner)):
        record(m, Act.SNAPSHOT, call.site, weights, target=owner)
    return weights


def _may_train(m: Machine, step: Action, model: Value) -> bool:
    optimizer = stepped(step)
    if not isinstance(optimizer, Optimizer) or not isinstance(model, Module):
        return not isinstance(optimizer, Scheduler)
    return any(member.value in optimizer.holders for member in model.members(m))


@reviews
def _outdated(timeline: Timeline) -> Iterator[Event]:
    """A snapshot that is taken in a loop, and used after it, was meant to stay as it was."""
    for taken in timeline.of(Act.SNAPSHOT):
        weights = taken.subject
        assert isinstance(weights, Snapshot)
        for kept in timeline.between(taken, None, Act.KEEP) if taken.passes and not weights.is_edited else ():
            is_after = kept.subject is weights and all(each.loop is not taken.passes[0].loop for each in kept.passes)
            steps = timeline.between(taken, kept, Act.STEP, Act.SCALER_STEP) if is_after else ()
            step = next((each for each in steps if _may_train(timeline.m, each, taken.target)), None)
            if step and timeline.between(taken, kept, Act.BACKWARD):
                trace = (step.note("this changes those very tensors"), kept.note("so this gets the last weights"))
                yield SnapshotOutdated(taken.scene, trace, timeline.logic.both(kept.path, kept.guard))
                break
