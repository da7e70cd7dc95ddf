"""Hands events to the checks, and their sightings to torchlint."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, Generic, TypeVar

import torch

from ..origins import Tracker
from ..protocol import Line, Report, Sighting
from ..tensors import is_compiling
from .events import Check, Model, Operation, Optimizer, unwrapped
from .shield import shielded, show_error, uncompiled

T = TypeVar("T")

# A test does most of the other things on purpose, or has no reason to avoid them.
_TOLD_IN_TESTS = ("loss-broadcasts", "zero-grad-before-step")
_TEST_RUNNERS = ("_pytest.runner", "unittest.case")


class ByIdentity(Generic[T]):
    """A weak dictionary for objects that may define `__eq__`, as a module that is a dataclass does."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, key: object) -> T | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry else None

    def set(self, key: object, value: T) -> T:
        entries, address = self._entries, id(key)
        entries[address] = weakref.ref(key, lambda _: entries.pop(address, None)), value
        return value

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> list[T]:
        return [value for _, value in list(self._entries.values())]


class Watch:
    def __init__(self, tracker: Tracker, report: Report, tell: Callable[[Sighting], None]) -> None:
        self.origin = tracker.origin
        self.models: ByIdentity[Model] = ByIdentity()
        self.optimizers: ByIdentity[Optimizer] = ByIdentity()
        self.ticks = itertools.count()
        self.steps = self.backward_passes = 0
        self.in_call = self.in_backward = self.in_step = self.in_switch = False
        self.told: set[str] = set()  # rules
        self._report, self._tell = report, tell
        self._handlers: dict[str, list[Check]] = defaultdict(list)
        self._places: set[tuple[str, Line]] = set()
        self._has_run_tests = False

    @property
    def has_failed(self) -> bool:
        return self._report.ending not in ("finished", "stopped")

    @property
    def was_interrupted(self) -> bool:
        """In the middle of a pass, unlike a run whose loops are cut."""
        return self.has_failed or bool(self._report.halted_at)

    @property
    def is_complete(self) -> bool:
        """The program has run to its end, so what didn't happen never does."""
        return not (self.was_interrupted or self._report.cut_loops)

    def models_in(self, module: torch.nn.Module) -> list[torch.nn.Module]:
        """Its parts that the program calls from outside. Before the first step, that may be any."""
        whole = unwrapped(module)
        parts = torch.nn.Module.modules(module)
        return [each for each in parts if each is whole or not self.steps or self.models.get(each)]

    def add(self, check: Check) -> None:
        for event in vars(type(check)).keys() & vars(Check).keys() - {"operation"}:
            self._handlers[event].append(check)

    def listen(self, check: Check, is_on: bool = True) -> None:
        """Operations are many, so a check takes them only while it needs to."""
        listeners = self._handlers["operation"]
        if is_on != (check in listeners):
            self._handlers["operation"] = [*listeners, check] if is_on else [e for e in listeners if e is not check]

    @uncompiled
    def emit(self, event: str, *args: Any) -> None:
        if self._handlers[event] and not is_compiling():
            shielded(self.dispatch, event, *args)

    def dispatch(self, event: str, *args: Any) -> None:
        for check in self._handlers[event]:
            try:
                getattr(check, event)(*args)
            except Exception:
                show_error()
                for name, checks in self._handlers.items():
                    self._handlers[name] = [each for each in checks if each is not check]

    @uncompiled
    def observe(self, func: Any, args: Any, kwargs: Any, result: Any, line: Line | None) -> None:
        if func is torch.autograd.grad:
            self.backward_passes += 1
        is_update = self.in_step and not (self.in_call or torch.is_grad_enabled())
        if self._handlers["operation"] and not is_update:
            shielded(self._dispatch_operation, func, args, kwargs, result, line)

    def _dispatch_operation(self, func: Any, *rest: Any) -> None:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name  # a property, such as `.data`
        self.dispatch("operation", Operation(name[2:-2] if name.startswith("__") else name, *rest))

    def note_tests(self) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not self._has_run_tests:
            self._has_run_tests = frame.f_globals.get("__name__") in _TEST_RUNNERS
            frame = frame.f_back

    def tell(
        self,
        rule: str,
        line: Line | None,
        message: str,
        *,
        label: str,
        help: str,
        trace: Iterable[tuple[Line | None, str]] = (),
        severity: str = "warning",
    ) -> None:
        self.note_tests()
        if line is None or (rule, line) in self._places or (self._has_run_tests and rule not in _TOLD_IN_TESTS):
            return
        self._places.add((rule, line))
        self.told.add(rule)
        notes = [(*at, text) for at, text in trace if at and at != line]
        self._tell(Sighting(rule, line, message, label, help, notes, severity))
