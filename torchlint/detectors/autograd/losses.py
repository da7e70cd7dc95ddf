"""Losses that get what they refuse, or silently misread."""

from __future__ import annotations

from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Applied, Called
from torchlint.library.facts.dtypes import FLOATS, Autocast, KnownDType
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.nn.layers import Layer
from torchlint.library.tensor.tensors import Tensor, as_tensors, shape_of

_TAKE_CLASSES = ("cross_entropy", "nll_loss")
_TAKE_FLOATS = ("binary_cross_entropy", "binary_cross_entropy_with_logits", "huber_loss")
_BROADCAST = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_REFUSE_TO_BROADCAST = ("binary_cross_entropy", "binary_cross_entropy_with_logits")


class TargetOfWrongDType(Event):
    guard: Guard
    dtype: KnownDType
    written: Site | None
    loss: str
    needs_classes: bool


class ColumnMetVector(Event):
    """A loss got a prediction of shape (N, 1) and a target of shape (N,)."""

    prediction: Site | None
    target: Site | None
    raises: bool


class UnsafeUnderAutocast(Event):
    guard: Guard
    autocast: Note


class LossBuiltFromData(Event):
    """A loss class is called as if it were the function."""

    kind: str


def _applied(m: Machine, event: Applied) -> None:
    if event.options is None:
        return
    name, site, [(scores, prediction), (target, written)] = event.name, event.site, event.operands
    _check_target(m, name, scores, target, written, site)
    column, vector = shape_of(scores), shape_of(target)
    is_apart = column.last == 1 and column.least_rank > 1 and vector.rank == 1 and vector.last != 1
    if is_apart and name in (*_BROADCAST, *_REFUSE_TO_BROADCAST):
        m.emit(ColumnMetVector(m.scene(site), prediction, written, raises=name in _REFUSE_TO_BROADCAST))
    for guard, autocast in cases(m, world(m).cell(State.AUTOCAST), Autocast) if name == "binary_cross_entropy" else ():
        m.emit(UnsafeUnderAutocast(m.scene(site), m.logic.both(guard, autocast.on_cuda), autocast.note))


def _check_target(m: Machine, name: str, scores: Value, target: Value, written: Site | None, site: Site) -> None:
    ranks = shape_of(scores), shape_of(target).rank
    # `cross_entropy` also takes probabilities, in the shape of the scores.
    is_classes = name == "nll_loss" or (ranks[1] is not None and ranks[1] < ranks[0].least_rank)
    for guard, dtype in cases(m, state_of(m, target, State.DTYPE), KnownDType):
        if name in _TAKE_CLASSES:
            is_wrong = is_classes if dtype.name in FLOATS else dtype.name not in ("int64", "uint8")
        else:
            is_wrong = name in _TAKE_FLOATS and dtype.name not in FLOATS
        if is_wrong:
            m.emit(TargetOfWrongDType(m.scene(site), guard, dtype, written, name, name in _TAKE_CLASSES))


def _built(m: Machine, event: Called) -> None:
    layer, given = event.receiver, event.call.positional
    if not isinstance(layer, Layer) or layer.spec.layer != "loss":
        return
    if len(given) == 2 and all(isinstance(as_tensors(m, each), Tensor) for each in given):
        m.emit(LossBuiltFromData(m.scene(event.call.site), layer.kind))


def register(registry: Registry) -> None:
    registry.on(Applied, _applied, *_TAKE_CLASSES, *_TAKE_FLOATS, *_BROADCAST)
    registry.on(Called, _built, "__init__")
