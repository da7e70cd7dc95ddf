"""Makes a run short: its long loops are cut, and it carries on into the code after them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.multiprocessing

from ..patching import wrap
from ..protocol import Plan, Report, Unusable
from . import seeding, trainers
from .branches import Branches
from .loops import Halt, Loops
from .observing import Observer
from .probes import Probes
from .work import Work

__all__ = ["Halt", "Probes", "install"]


def install(plan: Plan, report: Report) -> Probes:
    work = Work(Observer(report) if plan.is_compared else None)
    branches = Branches(report)
    loops = Loops(plan, report, work, branches)
    probes = Probes(report, loops if plan.steps else None, branches)
    if plan.is_compared:
        seeding.install()
        wrap(torch.multiprocessing, "spawn", _spawn_in_this_process)
    if plan.steps:
        work.install(loops)
        trainers.install(loops, probes)
    return probes


def _spawn_in_this_process(
    _: Callable[..., Any], fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *rest: Any, **options: Any
) -> None:
    """A new process would be contained, but neither observed nor cut short."""
    if nprocs > 1:
        raise Unusable("a trial can't follow training in several processes; give it one, as with --gpus 1")
    for rank in range(nprocs):
        fn(rank, *args)
