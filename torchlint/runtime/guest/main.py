"""Sets up the device, runs the program, and reports how it ended."""

from __future__ import annotations

import atexit
import dataclasses
import json
import os
import sys
from pathlib import Path

from . import frames, program
from .protocol import SIMULATED, Plan, Report, Unusable


def main(plan_file: Path) -> None:
    plan = Plan(**json.loads(plan_file.read_text(encoding="utf-8")))
    report, process = Report("finished"), os.getpid()

    def write() -> None:
        if os.getpid() == process:  # not in a forked worker
            Path(plan.report).write_text(json.dumps(dataclasses.asdict(report)), encoding="utf-8")

    atexit.register(write)
    try:
        _set_up_and_run(plan, report)
    except Unusable as error:
        report.ending, report.error = "unusable", str(error)
        sys.exit(2)
    finally:
        write()
        if report.ending == "stopped":  # threads and workers may be waiting for a program that won't go on
            sys.stdout.flush()
            sys.stderr.flush()
            atexit._run_exitfuncs()
            os._exit(0)


def _set_up_and_run(plan: Plan, report: Report) -> None:
    if plan.scratch:
        from . import scratch

        scratch.install(plan.scratch)
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise Unusable(f"{sys.executable} can't import torch ({error}); choose another with --python") from error
    from . import devices, origins, steps

    report.real_devices = devices.real_devices()
    if not (plan.script or plan.module):
        return
    report.device = devices.set_up(plan)
    if plan.scratch:
        steps.seed()
    else:
        print(f"torchlint: running on {devices.describe(report.device)}", file=sys.stderr)
    if plan.steps or plan.scratch:
        steps.Watcher(plan.steps, report.observed if plan.scratch else None).install()
    tracker = None if plan.scratch else origins.install()  # only `run` explains an error
    reached: set[str] = set()
    try:
        program.run(plan, reached)
    except steps.Enough:
        report.ending = "stopped"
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
        report.reached = sorted(reached)


def _report_error(error: BaseException, report: Report) -> None:
    import traceback

    from .limits import is_beyond_the_simulation

    is_ours = report.device == SIMULATED and is_beyond_the_simulation(error)
    report.ending = "unsupported" if is_ours else "failed"
    report.error = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(": ")
    for each in frames.causes(error):
        each.__traceback__ = frames.without_our_frames(each.__traceback__)
    for entry in frames.entries(error.__traceback__):
        if frames.is_users(entry.tb_frame.f_code.co_filename):
            report.place = frames.shown(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
    # Python's own hook reads source from the disk, and a notebook's cells aren't there.
    hook = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
    hook(type(error), error, error.__traceback__)
