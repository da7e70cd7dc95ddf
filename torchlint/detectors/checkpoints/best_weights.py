"""A `state_dict()` that is kept while training goes on."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Event, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.checkpoints.state_dicts import StateDict
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline
from torchlint.library.events import review
from torchlint.library.nn.modules import Module
from torchlint.library.training.optimizers import Optimizer, stepped
from torchlint.library.training.schedulers import Scheduler


class SnapshotOutdated(Event):
    trace: Trace
    guard: Guard


def _may_train(m: Machine, step: Action, model: Value) -> bool:
    optimizer = stepped(step)
    if not isinstance(optimizer, Optimizer) or not isinstance(model, Module):
        return not isinstance(optimizer, Scheduler)
    return any(member.value in optimizer.holders for member in model.members(m))


def _outdated(timeline: Timeline) -> Iterator[Event]:
    """A snapshot that is taken in a loop, and used after it, was meant to stay as it was."""
    for taken in timeline.of(Act.SNAPSHOT):
        weights = taken.subject
        assert isinstance(weights, StateDict)
        for kept in timeline.between(taken, None, Act.KEEP) if taken.passes and not weights.is_edited else ():
            is_after = kept.subject is weights and all(each.loop is not taken.passes[0].loop for each in kept.passes)
            steps = timeline.between(taken, kept, Act.STEP, Act.SCALER_STEP) if is_after else ()
            step = next((each for each in steps if _may_train(timeline.m, each, taken.target)), None)
            if step and timeline.between(taken, kept, Act.BACKWARD):
                trace = (step.note("this changes those very tensors"), kept.note("so this gets the last weights"))
                yield SnapshotOutdated(taken.scene, trace, timeline.logic.both(kept.path, kept.guard))
                break


def register(registry: Registry) -> None:
    review(registry, _outdated)
