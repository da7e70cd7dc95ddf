"""The processes that a trial starts, which would otherwise write the user's files unwatched."""

from __future__ import annotations

import multiprocessing.spawn
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from .patching import when_imported, wrap
from .protocol import Unusable

_CHANGES_FILES = re.compile(
    r"(^|[;&|(]|\b(sh -c|sudo|xargs|-exec))\s*(\S*/)?"
    r"(rm|rmdir|mv|cp|ln|rsync|tar|unzip|tee|wget|python[\d.]*|torchrun)\s"
    r"|(^|\s)\d?>>?\s*(?!&|/dev/null)[^\s>]|\s-delete\b"
)


def install(scratch: str) -> None:
    sys.addaudithook(_refuse_commands_that_change_files)
    wrap(multiprocessing.spawn, "get_preparation_data", lambda data, name: {**data(name), "_": _Scratch(scratch)})
    when_imported("torch.multiprocessing", lambda module: wrap(module, "spawn", _spawn))


def _refuse_commands_that_change_files(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.system", "subprocess.Popen"):
        words = arguments[event == "subprocess.Popen"]
        command = " ".join(map(os.fsdecode, words)) if isinstance(words, (list, tuple)) else os.fsdecode(words)
        is_snippet = re.match(r"\S*python[\d.]*( -\w)* -c ", command)  # as libraries ask about the machine
        if _CHANGES_FILES.search(command) and not is_snippet:
            raise Unusable(f"a trial can't keep this command from changing your files: {command[:80]}")


def _spawn(spawn: Callable[..., Any], fn: Callable[..., Any], args: Any = (), nprocs: int = 1, **options: Any) -> None:
    if nprocs > 1:
        raise Unusable("a trial can't follow training in several processes; give it one, as with --gpus 1")
    for rank in range(nprocs):
        fn(rank, *args)


class _Scratch:
    """Unpickling this, which is the first thing that a spawned process does, sends its writes to the scratch folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        boot = os.path.join(os.path.dirname(__file__), "boot.py")
        return exec, (f"import runpy; runpy.run_path({boot!r})['load']('scratch').install({self._folder!r})", {})
