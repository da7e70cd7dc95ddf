"""What the two processes tell each other, as JSON files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

SIMULATED = "simulated-cuda"
DEVICES = ("cpu", "cuda", "mps", SIMULATED)


@dataclass
class Plan:
    report: str = ""
    device: str | None = None
    gpus: int | None = None
    gpu_memory: int | None = None
    steps: int | None = None
    script: str | None = None
    module: str | None = None  # with neither, the guest only describes the machine
    arguments: list[str] = field(default_factory=list)
    # Real path -> what runs in place of that file: pieces with a `name`, a `text`, and `marks` from id to rows.
    sources: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    is_contained: bool = False
    is_compared: bool = False  # seeded and observed, for `verify`
    forces_branches: bool = False  # before a loop is cut, it takes the branches that later passes would
    seconds_uncut: float = 0
    # The pass at which earlier runs found a loop to be taking too long, or -1. Time differs from run to run.
    schedule: dict[str, int] = field(default_factory=dict)


@dataclass
class Report:
    """`ending` is one of:

    - "finished", or "stopped" if it ran with no error, but not in full
    - "failed": the program's own error
    - "unsupported": it needs something that can't be simulated
    - "unusable": it can't be run as asked: no torch, no such device, or an effect that a trial had to refuse
    - "timeout"
    """

    ending: str
    device: str | None = None
    error: str = ""
    place: str = ""  # the innermost line of the user's code that the error came through
    explanation: list[str] = field(default_factory=list)
    is_device_error: bool = False
    steps: int = 0
    cut_loops: list[str] = field(default_factory=list)  # places, like the next three
    forced_branches: list[str] = field(default_factory=list)
    untaken_branches: list[str] = field(default_factory=list)  # those that a longer run may take
    halted_at: str = ""  # where the program was ended, inside a loop that couldn't be cut
    schedule: dict[str, int] = field(default_factory=dict)
    skipped_uploads: list[str] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)
    logged: list[str] = field(default_factory=list)
    observed: dict[str, list[float]] = field(default_factory=dict)
    real_devices: list[str] = field(default_factory=list)
    output: str = ""


class Unusable(BaseException):
    """The program can't be run as it was asked. Not an Exception, so that its own handlers let this through."""


class CannotSimulate(RuntimeError):
    """The program needs something that only a real GPU has."""
