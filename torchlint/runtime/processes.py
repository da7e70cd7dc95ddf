"""The processes of a run, wherever they have gone."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

from torchlint.runtime.guest.protocol import PLAN_VARIABLE

_SECONDS_TO_END = 3


def is_running(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def end_all(plan_file: Path, at_once: bool = False) -> None:
    """They are known by their environment, since a launcher gives each rank a session of its own."""
    found = [
        each
        for each in psutil.process_iter(["environ"])
        if (each.info["environ"] or {}).get(PLAN_VARIABLE) == str(plan_file)
    ]
    if not at_once:
        for each in found:
            with suppress(psutil.Error):
                each.terminate()
        found = psutil.wait_procs(found, _SECONDS_TO_END)[1]
    for each in found:
        with suppress(psutil.Error):
            each.kill()
