"""The project's generators: what a loop gets from one, and one that serves as a context manager."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.logic import Guard
from torchlint.flow.values.base import UNKNOWN, Definite, Value
from torchlint.flow.values.containers import Seq

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine
    from torchlint.flow.values.functions import Function

_MAX_SAMPLES = 2


def run_ahead(m: Machine, function: Function, call: Call) -> Value:
    """Runs a generator to its end at once, for samples of what it yields."""
    samples: list[tuple[Guard, Value]] = []
    depth = len(m.passes)

    def keep(value: Value) -> None:
        if not any(each.number and not each.loop.is_unrolled for each in m.passes[depth:]):
            samples.append((m.path, m.identified(value)))

    function.follow(m, call, keep)
    if len(samples) > _MAX_SAMPLES:
        m.escape(*(value for _, value in samples))
        return UNKNOWN
    items = [value if len(samples) == 1 else m.either(path, value, UNKNOWN) for path, value in samples]
    return Seq(m, "generator", items, exact=False)


class GeneratorContext(Definite):
    """What a call of a function under `contextlib.contextmanager` gives."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Function, arguments: Call) -> None:
        self.function = function
        self.arguments = arguments

    def parts(self) -> Iterable[Value]:
        return self.arguments.values()

    def forget(self, m: Machine) -> None:
        self.function.skip(m, self.arguments)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return self.function.skip(m, self.arguments)  # it is entered by hand

    def around(self, m: Machine, block: Callable[[Value], None]) -> bool:
        """Runs a `with` block where the generator yields, and says whether it got there."""
        frame, callers, ends = m.frame, list(m.callers), []

        def run_block(value: Value) -> None:
            inside, start = (m.frame, m.callers, m.path), m.work
            m.frame, m.callers = frame, callers
            try:
                block(value)
                ends.append(m.path)
            finally:
                m.frame, m.callers, m.path = inside  # what follows the `yield` runs however the block is left
            m.frame.step_limit += m.work - start
            self.function.spent -= (m.work - start) * m.importer.in_entry_points

        self.function.follow(m, self.arguments, run_block)
        if ends:
            m.path = m.logic.any_of(*ends)
        return bool(ends)
