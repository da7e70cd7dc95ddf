"""Watches the first steps of training for faults that raise no error."""

from __future__ import annotations

from collections.abc import Callable

from ..origins import Tracker
from ..protocol import Report, Sighting
from . import hooks
from .broadcasts import Broadcasts
from .ddp import UnusedUnderDdp
from .eval_not_entered import EvalNotEntered
from .eval_not_left import EvalNotLeft
from .idle_steps import IdleSteps
from .learning_rates import LearningRates
from .loading import EmptyLoads
from .memory import MemoryGrowth
from .non_finite import NonFinite
from .stale_gradients import StaleGradients
from .unoptimized import UnoptimizedParameters
from .unused_layers import UnusedLayers
from .wasted_graphs import WastedGraphs
from .watch import Watch

_CHECKS = (
    Broadcasts,
    EmptyLoads,
    EvalNotEntered,
    EvalNotLeft,
    WastedGraphs,
    LearningRates,
    MemoryGrowth,
    NonFinite,
    StaleGradients,
    UnoptimizedParameters,
    UnusedUnderDdp,
    IdleSteps,  # these two see symptoms, and are silent where an earlier check has told the cause
    UnusedLayers,
)


def install(tracker: Tracker, report: Report, tell: Callable[[Sighting], None]) -> Callable[[], None]:
    """Returns what to call when the program has ended."""
    watch = Watch(tracker, report, tell)
    for check in _CHECKS:
        watch.add(check(watch))
    hooks.install(watch)
    tracker.observers.append(watch.observe)
    return lambda: watch.emit("conclude")
