"""What a dotted name from outside the project stands for."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.flow.execution import builtins
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.external import External
from torchlint.library.core.specs import installed_packages, is_named_with_a_model, unread_packages, usual_spelling
from torchlint.library.core.world import publish, world
from torchlint.library.events import Read
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.packages.environment import Environment
from torchlint.library.tensor.dtypes import DType


def packages() -> frozenset[str]:
    return installed_packages() | unread_packages() if unread_packages() else installed_packages()


def resolve(m: Machine, name: str) -> Value:
    package, _, last = name.rpartition(".")
    if package == "torch" and last in DTYPES:
        return DType(DTYPES[last])
    return Environment() if name == "os.environ" else External(usual_spelling(name))


def exports(m: Machine, package: str, name: str) -> bool:
    if package == "transformers":
        return name[0].isupper()
    dotted = usual_spelling(f"{package}.{name}")
    is_modelled = dotted in world(m).registry.modelled_functions() or is_named_with_a_model(dotted)
    return (is_modelled and name not in builtins.NAMES) or dotted == "torch.nn"


def name_used(m: Machine, name: str, site: Site) -> None:
    publish(m, Read(name, site))
