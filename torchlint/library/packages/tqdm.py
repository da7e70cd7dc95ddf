"""A progress bar, which iterates over what it is given."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Elements, Value
from torchlint.flow.values.containers import elements_of
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry


class _Progress(Symbol):
    __slots__ = ("iterable",)

    def __init__(self, iterable: Value) -> None:
        super().__init__()
        self.iterable = iterable

    def elements(self, m: Machine) -> Elements:
        return elements_of(m, self.iterable)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return UNKNOWN


def _progress(m: Machine, call: Call) -> Value:
    progress = _Progress(call.argument(0, "iterable", default=UNKNOWN))
    MADE_BY.learn(progress, "tqdm.tqdm")
    return progress


def register(registry: Registry) -> None:
    registry.function(_progress, "tqdm.tqdm")
