"""Sets up the device, runs the program, and reports how it ended."""

from __future__ import annotations

import atexit
import dataclasses
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import frames, publishing
from .patching import wrap
from .protocol import SIMULATED, Plan, Report, Unusable


def main(plan_file: Path) -> None:
    plan = Plan(**json.loads(plan_file.read_text(encoding="utf-8")))
    report, process = Report("finished", plan.device), os.getpid()
    descriptor = os.open(plan.report, os.O_WRONLY)  # now, since the program may empty /tmp

    def write() -> None:
        if os.getpid() != process:  # a forked worker
            return
        if report.ending == "finished" and (report.cut_loops or report.halted_at):
            report.ending = "stopped"
        # torchlint notices a full disk by itself.
        with suppress(OSError), open(descriptor, "w", encoding="utf-8", closefd=False) as file:
            file.seek(0)
            json.dump(dataclasses.asdict(report), file)
            file.truncate()

    atexit.register(write)
    try:
        _set_up_and_run(plan, report, write)
    except Unusable as error:
        report.ending, report.error = "unusable", str(error)
        sys.exit(2)
    finally:
        write()
        if report.ending == "stopped" and (report.halted_at or _has_other_threads()):
            # Threads and workers may be waiting for the passes that were cut.
            sys.stdout.flush()
            sys.stderr.flush()
            atexit._run_exitfuncs()
            os._exit(0)


def _has_other_threads() -> bool:
    return sum(not thread.daemon for thread in threading.enumerate()) > 1


def _set_up_and_run(plan: Plan, report: Report, write: Callable[[], None]) -> None:
    if plan.is_contained or plan.is_compared:
        publishing.turn_off(os.path.dirname(plan.report), report.skipped_uploads)
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise Unusable(f"{sys.executable} can't import torch ({error}); choose another with --python") from error
    from . import devices, origins, program, short

    report.real_devices = devices.real_devices()
    if plan.device is None:
        return
    devices.set_up(plan.device, plan)
    if not plan.is_compared:
        print(f"torchlint: running on {devices.describe(plan.device)}", file=sys.stderr)
    probes = short.install(plan, report)
    tracker = None if plan.is_compared else origins.install()  # only `run` explains an error

    def exit_at_once(original: Callable[[int], None], status: int) -> None:
        if status:
            report.ending, report.error = "failed", f"the process ended with status {status}"
        probes.finish()
        write()
        original(status)

    wrap(os, "_exit", exit_at_once)
    try:
        program.run(plan, probes)
    except short.Halt:
        pass
    except Unusable:
        raise
    except SystemExit as exit_:
        if exit_.code not in (None, 0):
            report.ending, report.error = "failed", f"SystemExit: {exit_.code}"
        raise
    except BaseException as error:
        _report_error(error, report)
        report.explanation = tracker.explain(error) if tracker else []
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
    finally:
        probes.finish()


def _report_error(error: BaseException, report: Report) -> None:
    import traceback

    from .limits import is_about_devices, is_beyond_the_simulation

    is_ours = report.device == SIMULATED and is_beyond_the_simulation(error)
    report.ending = "unsupported" if is_ours else "failed"
    report.is_device_error = is_about_devices(error)
    report.error = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(": ")
    for each in frames.causes(error):
        each.__traceback__ = frames.without_our_frames(each.__traceback__)
    for entry in frames.entries(error.__traceback__):
        if frames.is_users(entry.tb_frame.f_code.co_filename):
            report.place = frames.shown(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
    # Python's own hook reads source from the disk, and a notebook's cells aren't there.
    hook = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
    hook(type(error), error, error.__traceback__)
