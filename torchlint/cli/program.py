"""The arguments that `run`, `verify` and `memory` share: the program, and the machine that it sees."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from torchlint.config.options import UsageError
from torchlint.runtime.guest.cards import CARDS
from torchlint.runtime.job import Job, find_command, find_interpreter, parse_size

F = TypeVar("F", bound=Callable[..., Any])

# Everything after the script is the script's.
SETTINGS = {"allow_interspersed_args": False}

_CARDS_HELP = f"Simulate this card's memory and kernels: {', '.join(CARDS)}."
_COUNT = click.IntRange(min=1)
_OPTIONS = (
    click.option("--gpu", type=click.Choice(list(CARDS), case_sensitive=False), metavar="NAME", help=_CARDS_HELP),
    click.option("--gpus", type=_COUNT, metavar="N", help="How many GPUs the program sees, on each node."),
    click.option("--gpu-memory", metavar="SIZE", help="The memory of each GPU, such as 11GB."),
    click.option("--python", metavar="EXE", help="An interpreter or an environment (default: the active one)."),
    click.option("--launcher", type=click.Choice(["torchrun"]), help="Start the program as a distributed job."),
    click.option("--ranks", type=_COUNT, metavar="N", help="Start N ranks, on all nodes together (default: one each)."),
    click.option("--nodes", type=_COUNT, metavar="N", help="Spread the ranks over N simulated machines."),
    click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as in `python -m`."),
    click.argument("script"),
    click.argument("arguments", nargs=-1, type=click.UNPROCESSED),
)


def program_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def ending_trials_on_sigterm() -> Iterator[None]:
    """They run in sessions of their own, so only this process's clean-up ends them."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def build_job(
    script: str,
    arguments: Sequence[str],
    is_module: bool,
    python: str | None,
    gpu: str | None,
    gpu_memory: str | None,
    gpus: int | None,
    steps: int | None,
    launcher: str | None,
    ranks: int | None,
    nodes: int | None,
) -> Job:
    python, is_command = find_interpreter(python), not (is_module or Path(script).is_file())
    command = find_command(script, python) if is_command else None
    if is_command and command is None:
        raise UsageError(f"{script}: no such file")
    path, module = (None, script) if is_module else (command or Path(script), None)
    memory = parse_size(gpu_memory) if gpu_memory else None
    ranks, nodes = ranks or nodes or int(launcher is not None), nodes or 1
    if ranks % nodes:
        raise UsageError(f"--ranks counts the ranks of all nodes, and {ranks} can't be spread evenly over {nodes}")
    return Job(python, path, module, arguments, gpus, gpu, memory, steps, ranks, nodes, is_command)
