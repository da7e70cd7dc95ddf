"""Where a process enters the run: as the one that torchlint starts, or as one that the program does."""

from __future__ import annotations

import json
import sys

from . import children
from .process import Process
from .protocol import Plan
from .ranks import launcher


def main(plan_file: str, is_rank: bool) -> None:
    plan = _read(plan_file)
    if plan.ranks > 1 and not is_rank:
        sys.exit(launcher.launch(plan, plan_file))
    if plan.ranks == 1:
        launcher.be_the_only_rank()
    process = Process(plan, plan_file)
    process.run_main(process.run_the_plan)


def join(plan_file: str) -> None:
    process = Process(_read(plan_file), plan_file)
    children.take_over_main(
        lambda script: process.run_main(lambda: process.program.run_script(script)), process.run_main
    )


def _read(plan_file: str) -> Plan:
    with open(plan_file, encoding="utf-8") as file:
        return Plan(**json.load(file))
