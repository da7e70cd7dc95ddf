"""The command in a process of its own: interrupted, cut off, short of memory or disk, or with its files changing."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from samples import LOAD, LOAD_FIXED, places

pty = pytest.importorskip("pty")
resource = pytest.importorskip("resource")

CHECK = [sys.executable, "-m", "torchlint", "check", "--output-format", "concise"]
SLOW = "".join(f"def f{i}(x):\n    return [x + {i}, x * {i}]\n" for i in range(15_000))
GIGABYTE = 2**30


def check(*arguments, **options):
    return subprocess.run([*CHECK, *arguments], capture_output=True, text=True, timeout=300, **options)


def limited(kind, amount):
    return lambda: resource.setrlimit(kind, (amount, amount))


def on_a_terminal(*arguments):
    """What the command writes to standard error, when that is a terminal."""
    screen, terminal = pty.openpty()
    process = subprocess.Popen([*CHECK, *arguments], stdout=subprocess.DEVNULL, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:  # Linux ends a terminal with an error
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0
    return shown.decode()


def test_progress_is_shown_only_for_a_long_run_on_a_terminal(project):
    for i in range(25):
        project(f"a{i}.py", "")
    assert check("--no-cache").stderr == ""
    shown = on_a_terminal()
    assert ("12/25" in shown, "25/25" in shown) == (True, True)
    assert on_a_terminal() == ""  # now the cache answers


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["to the group", "to the parent alone"])
def test_interrupt_ends_the_run_and_its_workers(project, send):
    for i in range(20):
        project(f"a{i}.py", SLOW)
    heeds_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores them)
    process = subprocess.Popen(
        [*CHECK, "--jobs", "2"], stderr=subprocess.PIPE, start_new_session=True, preexec_fn=heeds_interrupts
    )
    while len(workers := psutil.Process(process.pid).children()) < 2 or min(e.num_threads() for e in workers) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    send(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=10)  # the whole run would take minutes
    assert (process.returncode, errors) == (130, b"")
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("moment", ["before", "after_in_parent"])
def test_interrupt_while_a_worker_is_forked_ends_the_run(project, moment):
    project("a.py", LOAD)
    program = (
        "import os, runpy, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"os.register_at_fork({moment}=lambda: signal.raise_signal(signal.SIGINT))\n"
        "runpy.run_module('torchlint', run_name='__main__')\n"
    )
    done = subprocess.run([sys.executable, "-c", program, "check"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, b"")


def test_closed_pipe_ends_quietly(project):
    project("a.py", LOAD)
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(CHECK, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_what_is_no_regular_file_is_reported_and_never_opened(project, cli, tmp_path):
    project("a.py", LOAD + "import dangling, fifo, loop\ntorch.device(dangling.a or fifo.b or loop.c)\n")
    (tmp_path / "dangling.py").symlink_to("nowhere.py")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "fifo.py")
    project("torchlint.toml", "source-roots = ['loop']\n")
    expected = [("a.py", 2, "TL301"), ("dangling.py", 1, "TL002"), ("fifo.py", 1, "TL002")]
    assert places(cli("check", "--output-format", "json")) == expected
    assert cli("check", "--fix").exit_code == 1


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads anything")
def test_forbidden_file_and_folder_are_reported(project, cli):
    forbidden = [project("a.py", LOAD), project("secret/b.py", LOAD).parent]
    for path in forbidden:
        path.chmod(0)
    assert places(cli("check", "--output-format", "json")) == [("a.py", 1, "TL002"), ("secret", 1, "TL002")]
    for path in forbidden:
        path.chmod(0o700)
    assert places(cli("check", "--output-format", "json")) == [("a.py", 2, "TL301"), ("b.py", 2, "TL301")]


def test_cycles_of_imports_and_calls(project, cli):
    project("a.py", "import torch\nfrom b import *\nDEVICE = None\ndef f(): return g()\nf()\ntorch.device(OTHER)\n")
    project("b.py", "from a import *\nfrom a import f\nimport b\nOTHER = None\ndef g(): return f() or g()\n")
    assert places(cli("check", "--output-format", "json")) == [("a.py", 6, "TL101")]


def test_fix_on_a_full_disk_loses_nothing(project):
    original = LOAD + "# padding\n" * 1000
    file = project("a.py", original)
    done = check("--fix", preexec_fn=limited(resource.RLIMIT_FSIZE, 4096))
    assert (done.returncode, "the fixes were not written" in done.stderr) == (2, True)
    assert (file.read_text(), sorted(each.name for each in file.parent.iterdir())) == (original, [".git", "a.py"])


def test_fix_that_is_killed_while_writing_loses_nothing(project):
    file = project("a.py", LOAD)
    dying = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); from torchlint.cli.main import main; main()"
    assert subprocess.run([sys.executable, "-c", dying, "check", "--fix"]).returncode == -9
    assert file.read_text() == LOAD
    assert (check("--fix").returncode, file.read_text()) == (0, LOAD_FIXED)


def test_fix_spares_a_file_that_is_saved_at_the_last_moment(project, cli, monkeypatch):
    file = project("a.py", LOAD)
    monkeypatch.setattr(os, "fsync", lambda _: file.write_text(LOAD + "x = 1\n"))
    result = cli("check", "--fix")
    assert (result.exit_code, file.read_text()) == (2, LOAD + "x = 1\n")
    assert "it changed while it was being checked" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
class TestInTwoGigabytes:
    def check(self):
        return check("--quiet", "--jobs", "1", preexec_fn=limited(resource.RLIMIT_AS, 2 * GIGABYTE))

    def test_code_at_the_limits_is_analyzed(self, project):
        chain = "if a == 0: pass\n" + "".join(f"elif a == {i}: x = {i}\n" for i in range(1, 500))
        table = "TABLE = {\n" + "".join(f"    'a rather long key, number {i}': {i},\n" for i in range(42_000)) + "}\n"
        project("a.py", (LOAD + chain + table).ljust(2_000_000, "#"))
        assert self.check().stdout.startswith("a.py:2:23: TL301")

    def test_code_past_them_is_a_finding(self, project):
        project("brackets.py", "x = " + "[" * 900_000 + "]" * 900_000)
        project("chain.py", "if a: pass\n" + "elif a: pass\n" * 30_000)
        os.truncate(project("huge.py", ""), 3 * GIGABYTE)  # sparse, so it takes no room
        project("small.py", LOAD)
        done = self.check()
        assert [line.split()[1] for line in done.stdout.splitlines()] == ["TL004", "TL004", "TL004", "TL301"]
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)
