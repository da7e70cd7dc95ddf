"""What is true of the whole process, and the registry of library functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import TypeVar

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event
from torchlint.flow.logic import Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Obj, Value
from torchlint.flow.values.symbols import Symbol

Model = Callable[[Machine, Call], Value]
F = TypeVar("F", bound=Model)

MODELS: dict[str, Model] = {}
ON_CALL: list[Callable[[Machine, str, Call], None]] = []  # those who watch every call of a library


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
    STALE = auto()
    DEFAULT_DTYPE = auto()
    GRAD_MODE = auto()
    AUTOCAST = auto()
    BACKEND = auto()
    DEFAULT_DEVICE = auto()
    EMPTY_WEIGHTS = auto()


class World(Obj):
    def __init__(self) -> None:
        super().__init__()
        self._hardware: dict[str, Guard] = {}
        self.environment: dict[str, tuple[Guard, Symbol]] = {}
        self.model_calls: list[object] = []
        self.held_by_the_caller: Value = UNKNOWN  # where the module is whose methods are being run
        self.constructor_methods: set[str] = set()
        self.model_entry: Value | None = None  # where the module is, if a method of one is the entry point
        self.saved_elsewhere: dict[object, list[Event]] | None = {}  # None while another file is read for them
        self.optimizers: list[Obj] = []
        self.watched: set[Value] = set()  # the subjects of the timeline's actions
        self.trains_at_top_level = False
        self.first_event = 0  # of the entry point that is running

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
    assert isinstance(m.library, World)
    return m.library


def models(*names: str) -> Callable[[F], F]:
    """Registers what calling the library functions with these dotted names does."""

    def register(model: F) -> F:
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register
