"""What is true of the whole process in one analysis, and the cells that the library keeps on objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple

from torchlint.flow.events import Scene, Site
from torchlint.flow.logic import Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Obj, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry


class State(Enum):
    """The cells that the library keeps on objects, beside their attributes."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are looked up all the time

    PLACEMENT = auto()
    DTYPE = auto()
    GRADIENT = auto()
    MODE = auto()
    DISPATCH = auto()
    QUANTIZATION = auto()
    MAP_INSPECTED = auto()
    EXTENDED = auto()
    CHILDREN = auto()
    OPTIMIZER = auto()
    AS_MODULE = auto()
    AS_TENSOR = auto()
    UNMODIFIED = auto()  # no unseen code, and no adapter, has had a hand in this module
    UNINITIALIZED = auto()
    LOADED = auto()
    HOOKED = auto()
    REWIRED = auto()  # a hook replaces its input or its output
    STALE = auto()
    SHARDED = auto()  # by FSDP, which brings a module's inputs to its device
    DEFAULT_DTYPE = auto()
    GRAD_MODE = auto()
    AUTOCAST = auto()
    BACKEND = auto()
    GROUP = auto()  # this run has started the process group
    DEFAULT_DEVICE = auto()
    DEFAULT_TENSOR_TYPE = auto()  # its placement, if that is a GPU
    EMPTY_WEIGHTS = auto()


class ModelCall(NamedTuple):
    scene: Scene
    arguments: Sequence[Site | None]
    placements: Sequence[Value]  # of each argument, as the call began
    dtypes: Sequence[Value]


class World(Obj):
    def __init__(self, registry: Registry) -> None:
        super().__init__()
        self.registry = registry
        self._hardware: dict[str, Guard] = {}
        self.environment: dict[str, tuple[Guard, Symbol]] = {}
        self.model_calls: list[ModelCall] = []  # that are running, outermost first
        self.held_by_the_caller: Value = UNKNOWN  # where the module is whose methods are being run
        self.constructor_methods: set[str] = set()  # of that module
        self.model_entry: Value | None = None  # where the module is, if a method of one is the entry point
        self.optimizers: list[Obj] = []
        self.ranks: list[Symbol] = []  # what the code has given to a process group as its rank
        self.watched: set[Value] = set()  # the subjects of the timeline's actions
        self.has_a_scheduler = False
        self.trains_at_top_level = False
        self.keeps_data_on_a_device = False  # some dataset does, so a batch needn't arrive on the CPU
        self.first_event = 0  # of the entry point that is running
        self.first_serial = 0  # what is older came from its caller

    def has(self, m: Machine, hardware: str) -> Guard:
        """When the machine has this kind of device, or with "several" more than one GPU."""
        if hardware not in self._hardware:
            self._hardware[hardware] = m.logic.atom(Atom.HARDWARE)
        return self._hardware[hardware]

    @contextmanager
    def setting(self, m: Machine, key: State, value: Value) -> Iterator[Value]:
        before = self.cell(key)
        m.overwrite(self, key, value)
        try:
            yield UNKNOWN
        finally:
            m.overwrite(self, key, before)


def world(m: Machine) -> World:
    state = m.library.state
    assert isinstance(state, World)
    return state


def publish(m: Machine, event: object) -> None:
    """Tells the subscribers of one of the general events in `library/events.py`."""
    for subscriber in world(m).registry.subscribers(type(event), getattr(event, "name", "")):
        subscriber(m, event)
