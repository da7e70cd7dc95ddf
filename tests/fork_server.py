"""Makes `torchlint run` cheap to test: one process imports torch, and forks in place of each new interpreter.

The command, its plan and the guest are the real ones. Only the start of the guest's process and of its ranks is
replaced, so it has no supervisor, and its writes are real. Tests of containment and of start-up use `running.run`.
"""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

PRELOADED = (
    "torch._dynamo",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.gpt2.modeling_gpt2",
)
TIMEOUT = 600


class ForkServer:
    """For the devices that need no real GPU, and one run at a time."""

    def __init__(self):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # As a file it would be on each guest's stack as the user's code, and every run's review would check it.
        command = [sys.executable, "-c", Path(__file__).read_text()]
        self._process = subprocess.Popen(command, env=environment, text=True, **pipes)

    def close(self):
        self._process.communicate()

    @contextmanager
    def starting_the_guests(self, cwd=None, outputs=(os.devnull, os.devnull)):
        """`outputs` are the files for what a guest prints, unless torchlint captures it."""
        from torchlint.runtime.containment.enclosure import enclosure

        def start(command, env, stdout=None, **options):
            files = [stdout.name if isinstance(stdout, io.IOBase) else outputs[0], outputs[1]]
            request = {"argv": command[1:], "env": env, "cwd": cwd or Path.cwd(), "outputs": files}
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
            return _Forked(self._process)

        uncontained = mock.patch("torchlint.runtime.launching.enclosure", lambda contains: enclosure(contains=False))
        with mock.patch("torchlint.runtime.launching.subprocess", _starting_with(start)), uncontained:
            yield

    def run(self, *arguments, cwd=None, subcommand="run"):
        """Like `running.run`."""
        from click.testing import CliRunner

        from torchlint.cli.main import main

        words = [subcommand, "--python", sys.executable, *map(str, arguments)]
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "stdout"), Path(folder, "stderr")
            with self.starting_the_guests(cwd, outputs):
                done = CliRunner().invoke(main, words, catch_exceptions=False)
            output, errors = (file.read_text() if file.exists() else "" for file in outputs)
        return subprocess.CompletedProcess(words, done.exit_code, output + done.stdout, errors + done.stderr)


def _starting_with(start):
    return SimpleNamespace(**vars(subprocess) | {"Popen": start})


class _Forked:
    """What torchlint uses of a `Popen`."""

    def __init__(self, server):
        self._replies = server.stdout.buffer.raw  # unbuffered, for `select`
        self.pid = int(self._replies.readline())
        self._status = None

    def wait(self, timeout=None):
        if self._status is None:
            if not select.select([self._replies], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("the guest", timeout)
            self._status = int(self._replies.readline())
        return self._status

    def poll(self):
        return self._status

    def kill(self):
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class _ForkedRank:
    """What the launcher of ranks uses of a `Popen`."""

    def __init__(self, command, env):
        self.returncode = None
        self.pid = os.fork()
        if self.pid == 0:
            sys.stdout.reconfigure(write_through=True)
            os._exit(_be_the_guest(command[command.index("-u") + 1 :], env))

    def poll(self):
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a rank", timeout)
            time.sleep(0.02)

    def terminate(self, signal_number=signal.SIGTERM):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def kill(self):
        self.terminate(signal.SIGKILL)


def _serve():
    del sys.path[0]  # the programs must not see the tests
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # or each child's collector copies all of these pages
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            replies.close()
            os._exit(_take_a_request(**json.loads(line)))
        print(child, file=replies, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)
    os._exit(0)  # unloading torch takes a second


def _take_a_request(argv, env, cwd, outputs):
    os.chdir(cwd)
    for descriptor, file in enumerate((os.devnull, *outputs)):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND), descriptor)
    launcher = runpy.run_path(argv[0])["load"]("ranks.launcher")
    launcher.subprocess = _starting_with(_ForkedRank)
    return _be_the_guest(argv, env)


def _be_the_guest(argv, env):
    signal.alarm(TIMEOUT)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, status = argv, 0
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _serve()
