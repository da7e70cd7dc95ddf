"""Starts the guest in a child process, and reads its report."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from torchlint.config.options import UsageError
from torchlint.runtime.guest.protocol import SIMULATED, Plan, Report
from torchlint.runtime.job import Job
from torchlint.runtime.sources import Pieces

_BOOT = Path(__file__).parent / "guest" / "boot.py"
_KEPT_OUTPUT = 100_000


def run_attached(job: Job, device: str | None, sources: Mapping[str, Pieces]) -> tuple[Report, int]:
    """The program has this process's input, output and Ctrl-C. Returns its exit status too."""
    with tempfile.TemporaryDirectory(prefix="torchlint-") as folder:
        process = _start(job, device, _command(job, _plan(job, device, sources, folder), folder), {})
        handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),  # the terminal sends it to the program too
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
        }
        try:
            status = process.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return _report(folder, status), status if status >= 0 else 128 - status


def run_trial(job: Job, device: str | None, sources: Mapping[str, Pieces], timeout: float) -> Report:
    """Seeded, with its output captured and its writes sent to a scratch folder. No process of it survives."""
    with tempfile.TemporaryDirectory(prefix="torchlint-", ignore_cleanup_errors=True) as folder:
        plan = _plan(job, device, sources, folder)
        plan.scratch = folder
        variables = {"PYTHONHASHSEED": "0", "MPLBACKEND": "Agg", **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)}
        with Path(folder, "stdout").open("w+b") as output, Path(folder, "stderr").open("w+b") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            process = _start(job, device, _command(job, plan, folder), variables, start_new_session=True, **streams)
            try:
                report = _report(folder, process.wait(timeout))
            except subprocess.TimeoutExpired:
                report = Report("timeout", device, f"no end after {timeout:g} s")
            finally:
                _end_all(process)
            output.seek(0)
            report.output = output.read(_KEPT_OUTPUT).decode(errors="replace").replace(folder, "")
        return report


def real_devices(job: Job, timeout: float) -> list[str]:
    report = run_trial(Job(job.python), None, {}, max(timeout, 120))
    if report.ending != "finished":
        raise UsageError(report.error if report.ending == "unusable" else f"{job.python} didn't start: {report.error}")
    return report.real_devices


def _plan(job: Job, device: str | None, sources: Mapping[str, Pieces], folder: str) -> Plan:
    return Plan(
        report=str(Path(folder, "report.json")),
        device=device,
        gpus=job.gpus,
        gpu_memory=job.gpu_memory,
        steps=job.steps,
        script=str(job.script) if job.script else None,
        module=job.module,
        arguments=list(job.arguments),
        sources=dict(sources),
    )


def _command(job: Job, plan: Plan, folder: str) -> list[str]:
    file = Path(folder, "plan.json")
    file.write_text(json.dumps(asdict(plan)), encoding="utf-8")
    return [job.python, str(_BOOT), str(file)]


def _start(
    job: Job, device: str | None, command: list[str], variables: dict[str, str], **options: object
) -> subprocess.Popen[bytes]:
    environment = os.environ | variables | _visible_gpus(device, job.gpus) | (_single_rank() if job.launcher else {})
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


def _report(folder: str, status: int) -> Report:
    try:
        return Report(**json.loads(Path(folder, "report.json").read_text(encoding="utf-8")))
    except (OSError, ValueError):  # `os._exit`, or a crash in native code
        return Report("failed" if status else "finished", error=f"the process ended with status {status}")


def _end_all(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
