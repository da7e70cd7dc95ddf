"""matplotlib's figures and axes, whose methods read arrays as pyplot's functions do."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Elements, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.symbols import Symbol, result_of
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import publish
from torchlint.library.events import Called


class _Axes(Symbol):
    """One, or a grid of them."""

    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return self if name == "flat" else UNKNOWN

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return self

    def elements(self, m: Machine) -> Elements:
        return Elements((self,), exact=False)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        spec = spec_of(f"matplotlib.axes.Axes.{name}")
        if spec.reads_arrays:
            publish(m, Called(spec.name, call))
        return self if name in ("ravel", "flatten", "reshape") else UNKNOWN


def _axes(m: Machine, call: Call) -> Value:
    return _Axes()


def _subplots(m: Machine, call: Call) -> Value:
    return Seq(m, "tuple", [result_of("matplotlib.pyplot.figure"), _Axes()])


def register(registry: Registry) -> None:
    registry.function(_subplots, "matplotlib.pyplot.subplots")
    registry.function(_axes, *(f"matplotlib.pyplot.{each}" for each in ("subplot", "gca", "figure.add_subplot")))
