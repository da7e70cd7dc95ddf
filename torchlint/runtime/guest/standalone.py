"""The simulation with no run around it, for `pytest --simulated-cuda`: nothing is contained, cut short or recorded."""

from __future__ import annotations

import importlib.util
import json
import linecache
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import frames, limits, tracebacks
from .cards import CARDS
from .children import environment_for
from .patching import when_imported, wrap
from .protocol import LOOPBACK_INTERFACES, SIMULATED, SIMULATION_VARIABLE, Crash, Plan, Report, Unusable

if TYPE_CHECKING:
    from .origins import Tracker

_HISTORY = "_torchlint_history"


class Standalone:
    """A process has one. It can't be turned off again."""

    def __init__(self) -> None:
        self._machine: dict[str, Any] = {}  # fields of a `Plan`
        self._tracker: Tracker | None = None
        self._has_torch = False
        self._reporter: tuple[int, int] | None = None  # the process and the thread whose errors pytest reports

    def start_for_tests(self, gpus: int, gpu: str | None) -> None:
        """Raises Unusable."""
        machine = {"gpus": gpus, "gpu": gpu}
        if self._has_torch and machine != self._machine:
            raise Unusable(f"this process already simulates {self.description}")
        if not self._machine:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # hides any real GPU
            if sys.platform in LOOPBACK_INTERFACES:
                os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACES[sys.platform])
        self._reporter = os.getpid(), threading.get_ident()
        os.environ[SIMULATION_VARIABLE] = json.dumps(machine)
        self.join()
        self._import_torch()

    def join(self) -> None:
        """Sets torch up once it is imported, which a child process may never do."""
        is_new, self._machine = not self._machine, json.loads(os.environ[SIMULATION_VARIABLE])
        if not is_new:
            return
        os.environ.update(self._environment(None))
        wrap(subprocess.Popen, "__init__", self._start_a_child)
        when_imported("torch", lambda _: self._set_up_torch())
        # transformers puts off importing torch, and by then has handed out functions that the set-up replaces.
        when_imported("transformers.utils.import_utils", lambda _: self._import_torch())

    @property
    def description(self) -> str:
        gpus, gpu = self._machine["gpus"], self._machine["gpu"]
        return f"{gpus} x {CARDS[gpu].title}" if gpu else f"{gpus} GPU{'s' * (gpus > 1)}"

    def clean_traceback(self, error: BaseException) -> TracebackType | None:
        return tracebacks.clean(error)

    def limit_behind(self, error: BaseException) -> str:
        """What the error says, if only a real GPU would have avoided it."""
        limit = limits.limit_behind(error)
        if limit is None:
            return ""
        lines = str(limit).strip().splitlines() or [type(limit).__name__]
        return lines[-1 if "Traceback (most recent call last):" in str(limit) else 0]  # of another process

    def history(self, error: BaseException) -> str:
        """The tensors of the call that failed, and the lines that made them what they are."""
        if self._tracker is None:
            return ""
        crash = Crash(type(error).__name__, str(error), [], [])
        self._tracker.explain(error, crash)
        if not crash.trace:
            return ""
        lines = [f"`{crash.call}` got {' and '.join(crash.operands)}"]
        for file, row, text in crash.trace:
            lines += [f"{frames.shown(file, row)}: {text}", f"    {linecache.getline(file, row).strip()}"]
        return "\n".join(filter(str.strip, lines))

    def _environment(self, given: Any) -> dict[str, str]:
        return environment_for(given, SIMULATION_VARIABLE, json.dumps(self._machine))

    def _start_a_child(self, start: Callable[..., None], *args: Any, env: Any = None, **kwargs: Any) -> None:
        start(*args, env=self._environment(env), **kwargs)

    def _import_torch(self) -> None:
        if "torch" in sys.modules or importlib.util.find_spec("torch"):
            import torch  # noqa: F401

    def _set_up_torch(self) -> None:
        if self._has_torch:
            return
        self._has_torch = True
        from . import devices, origins
        from .ranks import rendezvous

        devices.set_up(SIMULATED, Plan(**self._machine))
        rendezvous.install()
        self._tracker = origins.install(Report("finished"))
        wrap(threading.Thread, "_bootstrap_inner", self._track_a_thread)
        tracebacks.hide_our_frames()
        wrap(traceback.TracebackException, "__init__", self._note_the_history)
        wrap(traceback.TracebackException, "format", _add_the_history)
        if sys.excepthook is sys.__excepthook__:  # which is written in C, and passes those by
            sys.excepthook = traceback.print_exception

    def _track_a_thread(self, run: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        assert self._tracker is not None
        with self._tracker:
            run(thread)

    def _note_the_history(
        self, initialize: Callable[..., None], described: Any, exc_type: Any, exc_value: Any, *args: Any, **kwargs: Any
    ) -> None:
        """A rank, a loader's worker or a replica's thread tells of its error only by the text of a traceback."""
        initialize(described, exc_type, exc_value, *args, **kwargs)
        if isinstance(exc_value, Exception) and self._reporter != (os.getpid(), threading.get_ident()):
            setattr(described, _HISTORY, self.history(exc_value))


def _add_the_history(format_: Callable[..., Iterator[str]], described: Any, **options: Any) -> Iterator[str]:
    yield from format_(described, **options)
    if history := getattr(described, _HISTORY, ""):
        yield f"\nWhere the tensors come from: {history}\n"


simulation = Standalone()
