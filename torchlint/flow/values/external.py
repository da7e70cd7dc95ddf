"""A name from outside the project."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint.flow.values.base import Definite, Value, certainty

if TYPE_CHECKING:
    from torchlint.flow.arguments import Call
    from torchlint.flow.logic import Guard
    from torchlint.flow.machine import Machine


class External(Definite):
    """A dotted name from outside the project."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def is_builtin(self) -> bool:
        return self.name.startswith("builtins.")

    def identity(self) -> str:
        return self.name

    def attribute(self, m: Machine, name: str) -> Value:
        return m.library.names.resolve(m, f"{self.name}.{name}")

    def call(self, m: Machine, call: Call) -> Value:
        m.external_calls[call.site.node] = self.name
        return m.library.calls.call_external(m, self.name, call)

    def truth(self, m: Machine) -> Guard:
        return m.external_symbol(self.name).truth(m)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return m.external_symbol(self.name).has_attribute(m, name)

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        if isinstance(other, External) and (other.name == self.name or self.is_builtin or other.is_builtin):
            return certainty(other.name == self.name and operator in ("is", "=="))
        return m.external_symbol(self.name).compare(m, operator, other)
