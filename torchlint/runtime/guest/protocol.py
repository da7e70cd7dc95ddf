"""What the two processes tell each other, as JSON files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

SIMULATED = "simulated-cuda"
DEVICES = ("cpu", "cuda", "mps", SIMULATED)


@dataclass
class Plan:
    report: str
    device: str | None = None  # None takes a real GPU if there is one, else a simulated one
    gpus: int | None = None
    gpu_memory: int | None = None
    steps: int | None = None
    script: str | None = None
    module: str | None = None  # with neither, the guest only describes the machine
    arguments: list[str] = field(default_factory=list)
    # Real path -> what runs in place of that file: pieces with a `name`, a `text`, and `marks` from id to row.
    sources: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    scratch: str | None = None  # makes the run a trial: seeded, observed, and writing only here


@dataclass
class Report:
    """`ending` is one of:

    - "finished", or "stopped" after the steps that were asked for
    - "failed": the program's own error
    - "unsupported": it needs something that can't be simulated
    - "unusable": it can't be run as asked: no torch, no such device, or a trial couldn't contain it
    - "timeout"
    """

    ending: str
    device: str | None = None
    error: str = ""
    place: str = ""  # the innermost line of the user's code that the error came through
    explanation: list[str] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)
    observed: dict[str, list[float]] = field(default_factory=dict)
    real_devices: list[str] = field(default_factory=list)
    output: str = ""


class Unusable(BaseException):
    """The program can't be run as it was asked. Not an Exception, so that its own handlers let this through."""


class CannotSimulate(RuntimeError):
    """The program needs something that only a real GPU has."""
