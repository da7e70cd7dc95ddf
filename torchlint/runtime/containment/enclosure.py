"""Puts a command under containment, and collects what it did."""

from __future__ import annotations

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from torchlint.config.options import UsageError
from torchlint.runtime.containment.caches import keep_downloads
from torchlint.runtime.containment.protocol import Effects, Request

_SHARED_MEMORY = "/dev/shm"
_SECONDS_TO_END = 10
_LEAST_ROOM = 1 << 20
# Isolated from the working directory, where a file of the user's could stand in for a module.
_SUPERVISOR = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from torchlint.runtime.containment.linux.supervisor import main; main(sys.argv[1])"
)


class CannotContain(UsageError):
    """Nothing was run."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"this system can't keep a trial from changing your files: {reason}")


class Enclosure:
    """A scratch folder for one run. This plain kind contains nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def command(self, program: Sequence[str], replaced: Mapping[Path, bytes]) -> list[str]:
        """`replaced` has the content that some files are to seem to have."""
        return list(program)

    def end(self, process: subprocess.Popen[bytes]) -> None:
        """Ends the command, with its process group if it leads one."""
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()

    def effects(self) -> Effects:
        return Effects()


class _Supervised(Enclosure):
    def __init__(self, folder: Path, shared_memory: Path) -> None:
        super().__init__(folder)
        self._request = Request([], str(folder), str(shared_memory))

    def command(self, program: Sequence[str], replaced: Mapping[Path, bytes]) -> list[str]:
        self._request.command = list(program)
        for i, (path, data) in enumerate(replaced.items()):
            (copy := self.folder / f"replaced-{i}").write_bytes(data)
            copy.chmod(path.stat().st_mode)
            self._request.replaced[str(path.resolve())] = str(copy)
        (file := self.folder / "request.json").write_text(json.dumps(asdict(self._request)), encoding="utf-8")
        search_path = [each for each in sys.path if Path(each).resolve() != Path.cwd()]
        return [sys.executable, "-I", "-c", _SUPERVISOR, str(file), *search_path, str(Path(__file__).parents[3])]

    def end(self, process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
        super().end(process)

    def effects(self) -> Effects:
        if shutil.disk_usage(self.folder).free < _LEAST_ROOM:  # so a failure may not be the program's
            return Effects(
                refusals=[f"a write for which {self.folder.parent} has no room; set TMPDIR to a larger disk"]
            )
        if not self._request.effects_file.exists():
            return Effects(is_complete=False)
        effects = Effects.read(self._request.effects_file)
        if effects.unenforced:
            raise CannotContain(effects.unenforced)
        kept = keep_downloads(effects)
        effects.changes = [change for change in effects.changes if change not in kept]
        return effects


@contextmanager
def enclosure(contains: bool) -> Iterator[Enclosure]:
    if contains and sys.platform != "linux":
        raise CannotContain(f"torchlint has no containment for {platform.system()}")
    with ExitStack() as folders:

        def temporary(parent: str | None = None) -> Path:
            folder = tempfile.TemporaryDirectory(prefix="torchlint-", dir=parent, ignore_cleanup_errors=True)
            return Path(folders.enter_context(folder)).resolve()

        folder = temporary()
        if contains:
            yield _Supervised(folder, temporary(_SHARED_MEMORY) if os.access(_SHARED_MEMORY, os.W_OK) else folder)
        else:
            yield Enclosure(folder)
