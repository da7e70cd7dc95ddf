"""What a dotted name from outside the project stands for."""

from __future__ import annotations

import math

from torchlint.flow.events import Site
from torchlint.flow.execution import builtins
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import NONE, Const, Value
from torchlint.flow.values.external import External
from torchlint.library.core.specs import installed_packages, spec_of, usual_spelling

_CONSTANTS = {"numpy.newaxis": NONE, "torch.newaxis": NONE, "math.pi": Const(math.pi)}


def packages() -> frozenset[str]:
    return installed_packages()


def resolve(m: Machine, name: str) -> Value:
    return _CONSTANTS.get(name) or External(usual_spelling(name))


def exports(m: Machine, package: str, name: str) -> bool:
    dotted = usual_spelling(f"{package}.{name}")
    return (bool(spec_of(dotted).sizes) and name not in builtins.NAMES) or dotted == "torch.nn"


def name_used(m: Machine, name: str, site: Site) -> None:
    pass
