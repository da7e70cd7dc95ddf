"""Turns the simulation on, and tells of it in pytest's reports."""

from __future__ import annotations

import importlib.util
import os
import runpy
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from torchlint.runtime.guest.standalone import Standalone

_SKIPPED = "Skipped: can't simulate: "
_HISTORY = "where the tensors come from"


def simulate(config: pytest.Config, gpus: int | None, gpu: str | None) -> None:
    # Under the name that it has in child processes, where this interpreter's packages may be missing.
    load = runpy.run_path(str(Path(__file__).parents[1] / "torchlint/runtime/guest/boot.py"))["load"]
    protocol, cards = load("protocol"), load("cards").CARDS
    if gpus is not None and gpus < 1:
        raise pytest.UsageError(f"--simulated-gpus must be 1 or more, not {gpus}")
    if gpu is not None and gpu not in cards:
        raise pytest.UsageError(f"--simulated-gpu: there is no card {gpu!r}; choose from {', '.join(cards)}")
    if protocol.PLAN_VARIABLE in os.environ:  # `run` and `verify` choose the device themselves
        return
    if importlib.util.find_spec("torch") is None:
        raise pytest.UsageError("--simulated-cuda needs torch, which is not installed here")
    simulation = load("standalone").simulation
    try:
        simulation.start_for_tests(gpus or 1, gpu)
    except protocol.Unusable as error:
        raise pytest.UsageError(f"--simulated-cuda: {error}") from error
    config.pluginmanager.register(Reporter(simulation), "torchlint-reporter")


class Reporter:
    def __init__(self, simulation: Standalone) -> None:
        self._simulation = simulation

    def pytest_report_header(self) -> str:
        return f"torchlint: CUDA is simulated, and computed on the CPU ({self._simulation.description})"

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_hide_our_frames(self, call: pytest.CallInfo[None]) -> None:
        """After pytest has taken over the error of a `unittest` case, and before it makes the report."""
        if call.excinfo:
            error = call.excinfo.value
            if traceback := self._simulation.clean_traceback(error):
                call.excinfo = pytest.ExceptionInfo.from_exc_info((type(error), error, traceback))

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so that an expected failure is no longer `failed`
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo:
            self._explain(report, call.excinfo.value, item.path, (item.location[1] or 0) + 1)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed and (call := getattr(report, "call", None)):
            error = call.excinfo.value
            is_wrapped = isinstance(error, collector.CollectError) and error.__cause__ is not None
            self._explain(report, error.__cause__ if is_wrapped else error, collector.path, 1)
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reasons = [
            each.longrepr[2] for each in terminalreporter.stats.get("skipped", ()) if type(each.longrepr) is tuple
        ]
        if count := sum(each.startswith(_SKIPPED) for each in reasons):
            terminalreporter.write_line(f"torchlint: {count} skipped for needing a real GPU; -rs lists the reasons")

    def _explain(self, report: Any, error: BaseException, path: Path, row: int) -> None:
        if limit := self._simulation.limit_behind(error):
            report.outcome, report.longrepr = "skipped", (str(path), row, _SKIPPED + limit)
        elif (history := self._simulation.history(error)) and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(_HISTORY, history)
