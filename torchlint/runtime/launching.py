"""Starts the guest in a child process, and reads its report."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from torchlint.config.options import UsageError
from torchlint.runtime.containment.enclosure import Enclosure, enclosure
from torchlint.runtime.containment.protocol import Effects
from torchlint.runtime.guest.protocol import SIMULATED, Plan, Report
from torchlint.runtime.job import Job

_BOOT = Path(__file__).parent / "guest" / "boot.py"
_KEPT_OUTPUT = 5_000_000
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # NVIDIA, AMD, WSL and Jetson


def plan_for(job: Job, device: str | None) -> Plan:
    return Plan(
        device=device,
        gpus=job.gpus,
        gpu_memory=job.gpu_memory,
        steps=job.steps,
        script=str(job.script) if job.script else None,
        module=job.module,
        arguments=list(job.arguments),
    )


def run_attached(job: Job, plan: Plan) -> tuple[Report, Effects, int]:
    """The program has this process's input, output and Ctrl-C. Returns its exit status too."""
    with enclosure(plan.is_contained) as inside:
        process = _start(job, plan, inside, {})
        handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),  # the terminal sends it to the program too
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
        }
        try:
            status = process.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return _report(inside, status), inside.effects(), status if status >= 0 else 128 - status


def run_captured(job: Job, plan: Plan, timeout: float, replaced: Mapping[Path, bytes]) -> Report:
    """With no input, and its output in the report. No process of it survives."""
    with enclosure(plan.is_contained) as inside, (inside.folder / "stdout").open("w+b") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.DEVNULL}
        process = _start(job, plan, inside, replaced, start_new_session=True, **streams)
        try:
            report = _report(inside, process.wait(timeout))
        except subprocess.TimeoutExpired:
            report = Report("timeout", plan.device, f"no end after {timeout:g} s")
        finally:
            inside.end(process)
        effects = inside.effects()
        if effects.refusals:
            return Report("unusable", plan.device, f"the trial refused {effects.refusals[0]}")
        if not effects.is_complete and report.ending != "timeout":
            return Report("unusable", plan.device, "the trial's supervisor was ended")
        output.seek(max(output.tell() - _KEPT_OUTPUT, 0))
        report.output = output.read().decode(errors="replace")
        return report


def real_devices(job: Job, is_contained: bool = False) -> list[str]:
    """With `is_contained`, this also raises if trials won't be possible."""
    report = run_captured(Job(job.python), Plan(is_contained=is_contained), 300, {})
    if report.ending != "finished":
        raise UsageError(report.error if report.ending == "unusable" else f"{job.python} didn't start: {report.error}")
    return report.real_devices


def default_device(job: Job) -> str:
    """Asking torch takes seconds, so it is asked only on a machine that may have a GPU."""
    may_have_one = sys.platform == "win32" or any(Path(each).exists() for each in _GPU_DEVICE_FILES)
    return "cuda" if may_have_one and "cuda" in real_devices(job) else SIMULATED


def _start(
    job: Job, plan: Plan, inside: Enclosure, replaced: Mapping[Path, bytes], **options: object
) -> subprocess.Popen[bytes]:
    file, report = inside.folder / "plan.json", inside.folder / "report.json"
    report.touch()
    file.write_text(json.dumps(asdict(replace(plan, report=str(report)))), encoding="utf-8")
    command = inside.command([job.python, str(_BOOT), str(file)], replaced)
    environment = os.environ | _visible_gpus(plan.device, job.gpus) | (_single_rank() if job.launcher else {})
    if plan.is_contained:
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    if plan.is_compared:
        environment |= {"PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"}
    try:
        return subprocess.Popen(command, env=environment, **options)  # type: ignore[call-overload, no-any-return]
    except OSError as error:
        raise UsageError(f"{job.python}: {error.strerror}") from error


def _visible_gpus(device: str | None, count: int | None) -> dict[str, str]:
    if device in ("cpu", "mps", SIMULATED):
        return {"CUDA_VISIBLE_DEVICES": ""}
    if count is None:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[:count])}


def _single_rank() -> dict[str, str]:
    """What `torchrun --nproc-per-node 1` sets."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_RESTART_COUNT"), "0"),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"), "1"),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": "torchlint",
    }


def _report(inside: Enclosure, status: int) -> Report:
    try:
        return Report(**json.loads((inside.folder / "report.json").read_text(encoding="utf-8")))
    except (OSError, ValueError):  # a crash in native code, or `exec`
        return Report("failed" if status else "finished", error=f"the process ended with status {status}")
