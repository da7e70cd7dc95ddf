"""One process of the run: sets torch up once it is imported, runs the process's work, and reports how that ended."""

from __future__ import annotations

import atexit
import gc
import importlib.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from . import frames, publishing, tracebacks
from .children import Children
from .crashes import Crashes, is_lost_peer
from .journal import Journal
from .patching import when_imported, wrap
from .program import Program
from .protocol import SIMULATED, Halt, Plan, Report, Unusable

if TYPE_CHECKING:
    from .short import Probes

_SECONDS_AFTER_A_LOST_PEER = 5


class Process:
    def __init__(self, plan: Plan, plan_file: str) -> None:
        self._plan = plan
        self._report = Report("finished", plan.device)
        self._journal = Journal(plan.journal)
        self._crashes = Crashes(self._report)
        self._children = Children(plan_file, self._journal, self._run_target)
        self._probes: Probes | None = None
        self._conclusions: list[Callable[[], None]] = []
        self._is_forked = self._has_torch = False
        self.program = Program(plan, self._probes_with_torch)
        self._journal.write("started")
        tracebacks.hide_our_frames()
        if plan.is_contained or plan.is_compared:
            publishing.turn_off(os.path.dirname(plan.journal), self._report.skipped_uploads)
        atexit.register(self._end)
        wrap(os, "_exit", self._exit_at_once)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        if "torch" not in sys.modules:
            when_imported("torch", lambda _: self._set_up_torch())
            # transformers puts off importing torch, and by then has handed out functions that the set-up replaces.
            when_imported("transformers.utils.import_utils", lambda _: self._probes_with_torch())
            if plan.is_sizing:  # and so does safetensors
                when_imported("safetensors", lambda _: self._probes_with_torch())

    def run_the_plan(self) -> None:
        # How much memory a program holds depends on when its cycles are collected, so that stays as it is on a card.
        has_a_card = self._plan.is_sizing or self._plan.gpu or self._plan.gpu_memory
        with nullcontext() if has_a_card else _hidden_from_the_collector():
            try:
                import torch  # noqa: F401
            except ImportError as error:
                advice = "choose another with --python"
                raise Unusable(f"{sys.executable} can't import torch ({error}); {advice}") from error
        self._set_up_torch()
        if self._plan.script or self._plan.module:
            self.program.run()

    def run_main(self, work: Callable[[], Any]) -> None:
        """Ends as Python would after `work` as `__main__`."""
        try:
            self._run(work)
        except Unusable:
            sys.exit(2)
        except SystemExit:
            raise
        except BaseException as error:
            # Python's own hook reads source from the disk, and a notebook's cells aren't there.
            hook = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
            hook(type(error), error, tracebacks.clean(error))
            sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
        finally:
            if self._report.ending == "stopped" and (self._report.halted_at or _has_other_threads()):
                # Threads and workers may be waiting for the passes that were cut.
                sys.stdout.flush()
                sys.stderr.flush()
                atexit._run_exitfuncs()
                os._exit(0)

    def _run_target(self, target: Callable[[], Any]) -> None:
        """The parent may be waiting for this worker's results, so only a rank is ever halted."""
        self._plan.is_worker = True
        self._run(target)

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            work()
        except Halt as halt:
            self._report.stopped_in = frames.lines_of(halt)
        except Unusable as error:
            self._report.ending, self._report.error = "unusable", str(error)
            raise
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                if self._report.rank is not None and self._plan.device == SIMULATED and is_lost_peer(error):
                    time.sleep(_SECONDS_AFTER_A_LOST_PEER)  # NCCL would wait on, and torchlint can tell for whom
                self._crashes.end_with(error)
            self._report.stopped_in = frames.lines_of(error)
            self._report.last_line = next(reversed(self._report.stopped_in), self._report.last_line)
            raise
        finally:
            self._conclude()

    def _probes_with_torch(self) -> Probes | None:
        if not self._has_torch and importlib.util.find_spec("torch"):
            import torch  # noqa: F401
        return self._probes

    def _set_up_torch(self) -> None:
        if self._has_torch:
            return
        self._has_torch = True
        try:
            self._patch_torch()
        except Exception as error:  # the program is not to blame, and must not handle it
            where = frames.entries(error.__traceback__)[-1]
            place = f"{os.path.basename(where.tb_frame.f_code.co_filename)}:{where.tb_lineno}"
            raise Unusable(f"can't set up this release of torch, please report it: {error!r} ({place})") from error

    def _patch_torch(self) -> None:
        from . import devices, faults, origins, short
        from .ranks import agreement, ledger, rendezvous

        plan, report = self._plan, self._report
        if plan.device is None or not (plan.script or plan.module):
            devices.check(plan)
            report.real_devices = devices.real_devices()
            return
        if plan.is_sizing:
            devices.need_the_simulation()
            from .sizing import lone_rank, sizing

            lone_rank.install_groups()
        devices.set_up(plan.device, plan)
        rendezvous.install()
        ledger.install(plan, report, self._journal, self._crashes)
        self._probes = short.install(plan, report)
        if plan.is_sizing and self._probes.loops:  # silent faults show in values, and it has none
            self._conclusions.append(sizing.Sizing(plan, report, self._probes.loops).conclude)
            self._crashes.explain_with(origins.install(report))
        elif not plan.is_compared:  # `verify` has no findings
            tracker = origins.install(report)
            self._crashes.explain_with(tracker)
            agreement.install(self._journal)
            self._conclusions.append(
                faults.install(tracker, report, lambda each: self._journal.write("sighting", **vars(each)))
            )

    def _after_fork(self) -> None:
        self._is_forked = True
        self._report.rank, self._report.crashes, self._report.lines, self._report.footprints = None, [], [], []
        self._journal.write("started", is_forked=True)

    def _exit_at_once(self, exit_: Callable[[int], None], status: int) -> None:
        if status and self._report.ending == "finished":
            self._report.ending, self._report.error = "failed", f"the process ended with status {status}"
        self._conclude()
        self._journal.write("ended")
        exit_(status)

    def _conclude(self) -> None:
        if self._probes:
            self._probes.finish()
        # A forked worker has a copy of its parent's half-made observations.
        while self._conclusions and not (self._is_forked and self._report.rank is None):
            self._conclusions.pop()()
        self._write()
        if not _has_other_threads():  # which may yet make a collective call
            self._journal.write("ended")

    def _end(self) -> None:
        self._write()
        self._journal.write("ended")
        if self._report.ending in ("finished", "stopped") and not self._is_forked:
            self._children.wait_for_ranks()

    def _write(self) -> None:
        report = self._report
        if report.ending == "finished" and (report.cut_loops or report.halted_at):
            report.ending = "stopped"
        is_helper = self._is_forked and report.rank is None
        self._journal.write("report", **{**vars(report), **({"observed": {}, "logged": []} if is_helper else {})})


@contextmanager
def _hidden_from_the_collector() -> Iterator[None]:
    """Going through torch's objects, during its import, later and at exit, takes a quarter of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _has_other_threads() -> bool:
    return sum(not thread.daemon for thread in threading.enumerate()) > 1
