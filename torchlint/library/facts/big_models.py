"""How a model was loaded: its device map and its quantization."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.values.base import Value


@dataclass(slots=True, eq=False)
class Dispatch(Value):
    """A `device_map`."""

    trace: Trace
    description: str
    may_spread: bool = False
    may_offload: bool = False
    prefers_first_gpu: bool = False  # where the whole model fits on one GPU, it is on the first
    lacks_index: bool = False
    written: Site | None = None  # the argument, where it is a literal


@dataclass(slots=True, eq=False)
class Quantization(Value):
    trace: Trace
    bits: int | None  # of bitsandbytes; None for GPTQ


@dataclass(slots=True, eq=False)
class Inspection(Value):
    """The code looked at a model's `hf_device_map`, on this path."""

    path: Guard


@dataclass(slots=True, eq=False)
class Uninitialized(Value):
    note: Note
