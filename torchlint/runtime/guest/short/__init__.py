"""Makes a run short: its long loops are cut, and it carries on into the code after them."""

from __future__ import annotations

from ..protocol import Plan, Report
from . import seeding, trainers
from .branches import Branches
from .loops import Loops
from .observing import Observer
from .probes import Probes
from .work import Work

__all__ = ["Probes", "install"]


def install(plan: Plan, report: Report) -> Probes:
    work = Work(Observer(report) if plan.is_compared else None)
    branches = Branches(report)
    loops = Loops(plan, report, work, branches)
    probes = Probes(report, loops if plan.steps else None, branches)
    if plan.is_compared:
        seeding.install()
    if plan.steps:
        work.install(loops)
        trainers.install(loops, probes)
    return probes
