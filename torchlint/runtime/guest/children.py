"""Brings the Python processes that the program starts into the run."""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial, reduce
from types import ModuleType
from typing import Any, Callable

from .journal import Journal
from .patching import when_imported, wrap
from .protocol import PLAN_VARIABLE

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
# A process that is in one of these will not turn out to be a rank.
_WAITS_FOR_OTHERS = {
    "multiprocessing.process": "BaseProcess.join",
    "multiprocessing.resource_tracker": "main",
    "multiprocessing.forkserver": "main",
    "torch.multiprocessing.spawn": "ProcessContext.join",
    "torch.distributed.launcher.api": "launch_agent",
}

Runner = Callable[[Callable[[], Any]], None]


class Children:
    def __init__(self, plan_file: str, journal: Journal, run_target: Runner) -> None:
        """`run_target` gets the work of each process of `multiprocessing`, in that process."""
        self._plan_file, self._journal = plan_file, journal
        self._ranks: list[subprocess.Popen[Any]] = []
        os.environ.update(environment_for(None, PLAN_VARIABLE, plan_file))
        wrap(subprocess.Popen, "__init__", self._start)
        when_imported(
            "multiprocessing.process",
            lambda module: wrap(module.BaseProcess, "_bootstrap", partial(_bootstrap, run_target)),
        )
        for module, path in _WAITS_FOR_OTHERS.items():
            when_imported(module, partial(self._watch, path))

    def _watch(self, path: str, module: ModuleType) -> None:
        *owners, name = path.split(".")
        wrap(reduce(getattr, owners, module), name, self._supervise)

    def _supervise(self, wait: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._journal.write("supervises", does=True)
        try:
            return wait(*args, **kwargs)
        finally:
            self._journal.write("supervises", does=False)

    def _start(self, start: Callable[..., None], child: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        environment = environment_for(kwargs.get("env"), PLAN_VARIABLE, self._plan_file)
        self._journal.write("spawns")
        start(child, *args, **{**kwargs, "env": environment})
        if environment.get("LOCAL_RANK") not in (None, os.environ.get("LOCAL_RANK")):
            self._ranks.append(child)

    def wait_for_ranks(self) -> None:
        """Lightning's first rank starts the others, and may be done before them."""
        for child in self._ranks:
            child.wait()


def environment_for(given: Mapping[Any, Any] | None, variable: str, value: str) -> dict[str, str]:
    """For a child that is to load startup/sitecustomize.py. A program may give it a PYTHONPATH of its own."""
    own = {os.fsdecode(name): os.fsdecode(text) for name, text in (os.environ if given is None else given).items()}
    folders = [each for each in own.get("PYTHONPATH", "").split(os.pathsep) if each != _STARTUP]
    path = os.pathsep.join([_STARTUP, *(folders if any(folders) else ())])
    return {variable: value, **own, "PYTHONPATH": path}


def _bootstrap(run_target: Runner, bootstrap: Callable[..., Any], process: Any, *args: Any, **kwargs: Any) -> Any:
    process.run = partial(run_target, process.run)
    return bootstrap(process, *args, **kwargs)


def take_over_main(run_script: Callable[[str], None], run_module: Runner) -> None:
    """Before Python runs the script or the module of its command line, has that go through these functions.

    Python runs a script by itself, unless an importer claims the script's path, as for a zip. Then it asks `runpy`.
    """
    script = sys.argv[0]

    class Claim:
        def __init__(self, path: str) -> None:
            with suppress(OSError):
                if os.path.samefile(path, script):
                    return
            raise ImportError(path)

    def run_claimed(*_: Any) -> None:
        sys.path_hooks.remove(Claim)  # type: ignore[arg-type]
        del sys.path_importer_cache[sys.path.pop(0)]
        run_script(script)

    if script == "-m":
        wrap(runpy, "_run_module_as_main", lambda run, *args: run_module(partial(run, *args)))
    elif os.path.isfile(script) and not script.endswith((".zip", ".pyz", ".pyc", ".exe", ".whl")):
        sys.path_hooks.insert(0, Claim)  # type: ignore[arg-type]
        wrap(runpy, "_run_module_as_main", run_claimed)
