"""Starts the guest in a child process, and follows the run to its end."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torchlint.config.options import UsageError
from torchlint.runtime.containment.enclosure import Enclosure, enclosure
from torchlint.runtime.containment.protocol import Effects
from torchlint.runtime.guest.protocol import LOOPBACK_INTERFACES, PLAN_VARIABLE, SIMULATED, Plan, Report
from torchlint.runtime.job import Job
from torchlint.runtime.journal import Journal
from torchlint.runtime.merging import merge
from torchlint.runtime.processes import end_all
from torchlint.runtime.ranks.hangs import find_hang

_BOOT = Path(__file__).parent / "guest" / "boot.py"
_STDERR = 2
_KEPT_OUTPUT = 5_000_000
_SECONDS_BETWEEN_LOOKS = 0.2
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # NVIDIA, AMD, WSL and Jetson


def plan_for(job: Job, device: str | None) -> Plan:
    return Plan(
        device=device,
        gpus=job.gpus,
        gpu=job.gpu,
        gpu_memory=job.gpu_memory,
        steps=job.steps,
        ranks=job.ranks,
        nodes=job.nodes,
        script=str(job.script) if job.script else None,
        module=job.module,
        arguments=list(job.arguments),
    )


def run_attached(job: Job, plan: Plan, prints_to_stderr: bool = False) -> tuple[Report, Effects, int]:
    """The program has this process's input, output and Ctrl-C. Returns its exit status too."""
    streams = {"stdout": _STDERR} if prints_to_stderr else {}
    with enclosure(plan.is_contained) as inside, _Launch(job, plan, inside, {}, **streams) as launch:
        handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),  # the terminal sends it to the program too
        }
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:  # as by `nohup`
                handlers[number] = signal.signal(number, lambda *_: launch.process.terminate())
        try:
            report, status = launch.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return report, inside.effects(), status


def run_captured(job: Job, plan: Plan, timeout: float, replaced: Mapping[Path, bytes]) -> Report:
    """With no input, and its output in the report."""
    with enclosure(plan.is_contained) as inside, (inside.folder / "stdout").open("w+b") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.DEVNULL}
        with _Launch(job, plan, inside, replaced, start_new_session=True, **streams) as launch:
            try:
                report = launch.wait(timeout)[0]
            except subprocess.TimeoutExpired:
                report = Report("timeout", plan.device, f"no end after {timeout:g} s")
        effects = inside.effects()
        if effects.refusals:
            return Report("unusable", plan.device, f"the trial refused {effects.refusals[0]}")
        if not effects.is_complete and report.ending != "timeout":
            return Report("unusable", plan.device, "the trial's supervisor was ended")
        output.seek(max(output.tell() - _KEPT_OUTPUT, 0))
        report.output = output.read().decode(errors="replace") + report.output
        return report


def run_silently(job: Job, plan: Plan, replaced: Mapping[Path, bytes], is_cancelled: Callable[[], bool]) -> Report:
    """With no input and no output. Any thread may call it."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with (
        enclosure(plan.is_contained) as inside,
        _Launch(job, plan, inside, replaced, start_new_session=True, **streams) as launch,
    ):
        while not is_cancelled():
            with suppress(subprocess.TimeoutExpired):
                return launch.wait(_SECONDS_BETWEEN_LOOKS)[0]
    return Report("timeout", plan.device, "it was cancelled")


def real_devices(job: Job, is_contained: bool = False, needed: str | None = None) -> list[str]:
    """Raises if the machine lacks the `needed` device or, with `is_contained`, if trials won't be possible."""
    report = run_captured(Job(job.python), Plan(device=needed, gpus=job.gpus, is_contained=is_contained), 300, {})
    if report.ending != "finished":
        raise UsageError(report.error if report.ending == "unusable" else f"{job.python} didn't start: {report.error}")
    return report.real_devices


def default_device(job: Job) -> str:
    """Asking torch takes seconds, so it is asked only on a machine that may have a GPU."""
    may_have_one = sys.platform == "win32" or any(Path(each).exists() for each in _GPU_DEVICE_FILES)
    return "cuda" if may_have_one and "cuda" in real_devices(job) else SIMULATED


class _Launch:
    """A running program. No process of it outlives this context."""

    def __init__(self, job: Job, plan: Plan, inside: Enclosure, replaced: Mapping[Path, bytes], **options: Any) -> None:
        self._plan, self._inside, self._plan_file = plan, inside, inside.folder / "plan.json"
        journal = inside.folder / "journal"
        self._file = journal.open("w+b", buffering=0)
        self._journal = Journal(self._file)
        whole = replace(plan, journal=str(journal), host=os.getpid())
        self._plan_file.write_text(json.dumps(asdict(whole)), encoding="utf-8")
        command = inside.command([job.python, str(_BOOT), str(self._plan_file)], replaced)
        try:
            self.process = subprocess.Popen(command, env=_environment(job, plan, self._plan_file), **options)
        except OSError as error:
            self._file.close()
            raise UsageError(f"{job.python}: {error.strerror}") from error

    def __enter__(self) -> _Launch:
        return self

    def __exit__(self, *_: object) -> None:
        self._end(at_once=self.process.poll() is None)
        self._file.close()

    def wait(self, timeout: float = math.inf) -> tuple[Report, int]:
        """Until the program ends, or its ranks hang. Returns its exit status too."""
        deadline, hang, status = time.monotonic() + timeout, None, None
        while status is None and hang is None:
            try:
                status = self.process.wait(_SECONDS_BETWEEN_LOOKS)
            except subprocess.TimeoutExpired:
                if time.monotonic() > deadline:
                    raise
            self._journal.catch_up()
            hang = find_hang(self._journal, self._plan, status)
        if status is None:
            self._end(at_once=True)
        report = merge(self._journal, self._plan.device, status or 0, hang)
        status = status or int(hang is not None and report.ending != "stopped")
        return report, status if status >= 0 else 128 - status

    def _end(self, at_once: bool) -> None:
        if not self._plan.is_contained:
            end_all(self._plan_file, at_once)
        self._inside.end(self.process)


def _environment(job: Job, plan: Plan, plan_file: Path) -> dict[str, str]:
    environment = os.environ | _visible_gpus(plan.device, job.gpus) | {PLAN_VARIABLE: str(plan_file)}
    if (plan.is_contained or plan.ranks or plan.device == SIMULATED) and sys.platform in LOOPBACK_INTERFACES:
        environment["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACES[sys.platform]
    if plan.is_contained:
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    if plan.is_compared:
        environment |= {"PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"}
    return environment


def _visible_gpus(device: str | None, count: int | None) -> dict[str, str]:
    if device in ("cpu", "mps", SIMULATED):
        return {"CUDA_VISIBLE_DEVICES": ""}
    if count is None:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[:count])}
