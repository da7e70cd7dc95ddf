"""What torchlint and the program's processes tell each other, as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Tuple

SIMULATED = "simulated-cuda"
DEVICES = ("cpu", "cuda", "mps", SIMULATED)
PLAN_VARIABLE = "TORCHLINT_PLAN"  # every process of a run has it, and it names the plan's file
SIMULATION_VARIABLE = "TORCHLINT_SIMULATED_CUDA"  # with no run, as under pytest: the GPUs to simulate, as JSON
LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}
ALONE = "alone"  # a change: however few the ranks, only the first runs
_MOST_RANKS_TO_SIZE = 4

Line = Tuple[str, int]  # a file as Python names it, and a row
Note = Tuple[str, int, str]  # a line, and what happened there


@dataclass
class Plan:
    journal: str = ""  # the file that every process appends its records to
    host: int = 0  # torchlint's own process
    device: str | None = None
    gpus: int | None = None
    gpu: str | None = None  # the name of a card
    gpu_memory: int | None = None
    steps: int | None = None
    ranks: int = 0  # how many torchlint launches, on all nodes together
    nodes: int = 1
    script: str | None = None
    module: str | None = None  # with neither, the guest only describes the machine
    arguments: list[str] = field(default_factory=list)
    # Real path -> what runs in place of that file: pieces with a `name`, a `text`, and `marks` from id to rows.
    sources: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    is_contained: bool = False
    is_compared: bool = False  # seeded and observed, for `verify`
    is_worker: bool = False  # this process is one of `multiprocessing`'s
    forces_branches: bool = False  # before a loop is cut, it takes the branches that later passes would
    seconds_uncut: float = 0
    # The pass at which earlier runs found a loop to be taking too long, or -1. Time differs from run to run.
    schedule: dict[str, int] = field(default_factory=dict)
    is_sizing: bool = False  # for `memory`: weights are hollow
    changes: dict[str, Any] = field(default_factory=dict)  # what `memory` tries out, by the names in footprint.py

    def runs_one_of(self, ranks: int) -> bool:
        """Whether the first rank stands for all those of a job."""
        return self.is_sizing and ranks > (1 if ALONE in self.changes else _MOST_RANKS_TO_SIZE)


@dataclass
class Sighting:
    """A fault that raises no error. It becomes a finding of the rule of that name."""

    rule: str
    line: Line
    message: str
    label: str
    help: str
    trace: list[Note] = field(default_factory=list)
    severity: str = "warning"


@dataclass
class Hang(Sighting):
    lines: list[Line] = field(default_factory=list)  # the stack of a call that only some ranks make, innermost first
    lines_of_the_others: list[Line] = field(default_factory=list)


@dataclass
class Crash:
    """An error that ended a process, or failed a test."""

    kind: str
    message: str
    frames: list[Note]  # outermost first, each with its function's name
    own_lines: list[Line]  # those of the user's code
    call: str = ""  # the function of torch that raised it
    operands: list[str] = field(default_factory=list)
    trace: list[Note] = field(default_factory=list)  # where the operands come from
    has_parameter: bool = False
    is_beyond_the_simulation: bool = False
    is_echo: bool = False  # it only tells that another process has failed
    is_in_a_test: bool = False
    is_about_a_value: bool = False  # by its class, such as ValueError or ZeroDivisionError
    is_raised_by_the_program: bool = False  # by a `raise` or an `assert` in the user's code


@dataclass
class Report:
    """Of one process, or of all together. `ending` is one of:

    - "finished", or "stopped" if it ran with no error, but not in full
    - "failed": the program's own error, or a hang of its ranks
    - "unsupported": it needs something that can't be simulated
    - "unusable": it can't be run as asked: no torch, no such device, or an effect that a trial had to refuse
    - "timeout"
    """

    ending: str
    device: str | None = None
    error: str = ""
    place: str = ""  # the innermost line of the user's code that the error came through
    crashes: list[Crash] = field(default_factory=list)
    hang: Hang | None = None
    sightings: list[Sighting] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)  # the user's lines that led to a call of torch
    last_line: Line | None = None
    stopped_in: list[Line] = field(default_factory=list)  # the lines that an error or an exit came through
    rank: int | None = None  # in a job of several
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
    footprints: list[dict[str, Any]] = field(default_factory=list)  # under `memory`, of each process that used a GPU


class Halt(BaseException):
    """Ends a program whose loop can't be cut. Not an Exception, so that the program's own handlers let it through."""


class Unusable(BaseException):
    """The program can't be run as it was asked. Not an Exception, so that its own handlers let this through."""


class CannotSimulate(RuntimeError):
    """The program needs something that only a real GPU has."""
