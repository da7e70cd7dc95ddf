"""Loss functions, as functions of `torch.nn.functional` and as layers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library import tables
from torchlint.library.activations import take_scores
from torchlint.library.contexts import Autocast
from torchlint.library.host_apis import require_tensor
from torchlint.library.operands import Input, meet
from torchlint.library.places import cases, placement_of
from torchlint.library.tensors import Tensor, combine, shape_of
from torchlint.library.traits import ANY_SHAPE, FLOATS, SCALAR, KnownDType, Operation, state_of
from torchlint.library.world import MODELS, State, world

_TAKE_CLASSES = ("cross_entropy", "nll_loss")
_TAKE_FLOATS = ("binary_cross_entropy", "binary_cross_entropy_with_logits", "huber_loss")
_BROADCAST = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_REFUSE_TO_BROADCAST = ("binary_cross_entropy", "binary_cross_entropy_with_logits")


@dataclass(frozen=True)
class TargetOfWrongDType(Event):
    guard: Guard
    dtype: KnownDType
    written: Site | None
    loss: str
    needs_classes: bool


@dataclass(frozen=True)
class ColumnMetVector(Event):
    """A loss got a prediction of shape (N, 1) and a target of shape (N,)."""

    prediction: Site | None
    target: Site | None
    raises: bool


@dataclass(frozen=True)
class UnsafeUnderAutocast(Event):
    guard: Guard
    autocast: Note


@dataclass(frozen=True)
class LossBuiltFromData(Event):
    """A loss class is called as if it were the function."""

    kind: str


def loss(m: Machine, name: str, call: Call, weight: Input, reduction: Value) -> Tensor:
    sites = [call.site_of(i, each) for i, each in enumerate(("input", "target"))]
    given = [call.argument(i, each, UNKNOWN) for i, each in enumerate(("input", "target"))]
    scores, target = (require_tensor(m, value, site, name, call.site) for value, site in zip(given, sites, strict=True))
    if name != "nll_loss" or m.constant(reduction) != "none":  # which only picks each row's entry, as focal losses do
        take_scores(m, scores, name, call.site)
    _check_target(m, name, scores, target, sites[1], call.site)
    column, vector = shape_of(scores), shape_of(target)
    is_apart = column.last == 1 and column.least_rank > 1 and vector.rank == 1 and vector.last != 1
    if is_apart and name in (*_BROADCAST, *_REFUSE_TO_BROADCAST):
        m.emit(ColumnMetVector(m.scene(call.site), sites[0], sites[1], raises=name in _REFUSE_TO_BROADCAST))
    for guard, autocast in cases(m, world(m).cell(State.AUTOCAST), Autocast) if name == "binary_cross_entropy" else ():
        m.emit(UnsafeUnderAutocast(m.scene(call.site), m.logic.both(guard, autocast.on_cuda), autocast.note))
    operation = Operation("loss" if m.constant(reduction) == "mean" else "unaveraged loss", call.site)
    result = combine(
        m, [(scores, sites[0]), (target, sites[1])], operation, name not in tables.FUNCTIONAL_STRICT_LOSSES
    )
    meet(m, [weight, Input(placement_of(m, scores), sites[0])], call.site)
    result.shape = SCALAR if m.constant(reduction) in ("mean", "sum", "batchmean") else ANY_SHAPE
    return result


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


def reduction_of(call: Call, position: int) -> Value:
    """`position` is that of the first option, from which on any may be the old `reduce`."""
    is_plain = len(call.positional) <= position and "reduce" not in call.keywords
    return call.argument(None, "reduction", Const("mean")) if is_plain else UNKNOWN


def _function(name: str, m: Machine, call: Call) -> Value:
    weight = call.argument(2 if name in tables.FUNCTIONAL_STRICT_LOSSES else None, "weight")
    placement = UNKNOWN if weight is ABSENT else placement_of(m, weight)
    return loss(m, name, call, Input(placement, call.site_of(2, "weight")), reduction_of(call, 3))


MODELS.update({f"torch.nn.functional.{name}": partial(_function, name) for name in tables.LOSS_LAYERS.values()})
