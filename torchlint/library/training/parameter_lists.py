"""What an optimizer, or a clipping function, is given as parameters."""

from __future__ import annotations

from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.containers import Seq, exhaust
from torchlint.flow.values.dicts import Dict
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import publish
from torchlint.library.events import Applied

Taker = Literal["optimizer", "parameter group", "clipping"]


def take_parameters(m: Machine, given: Value, written: Site | None, site: Site, taker: Taker, depth: int = 2) -> None:
    """Runs the iterators in it to their end."""
    publish(m, Applied(taker, [(given, written)], site))
    inner: Taker = "clipping" if taker == "clipping" else "parameter group"
    for guard, option in m.alternatives(given):
        if isinstance(option, Dict) and depth:
            with m.assuming(guard):
                parameters = m.narrow(option.cell("params"))
                is_an_iterator = isinstance(parameters, Seq) and parameters.kind != "list"
                as_a_list = Seq(m, "list", *parameters.elements(m)) if is_an_iterator else None
                take_parameters(m, parameters, None, site, inner, depth - 1)
                if as_a_list and taker != "clipping":  # the optimizer puts a list into the group itself
                    m.write(option, "params", as_a_list)
        elif isinstance(option, Seq):
            with m.assuming(guard):
                for item in option.elements(m).items[:8] if depth else ():
                    take_parameters(m, item, None, site, inner, depth - 1)
                exhaust(m, option, site)


def _clip(m: Machine, spec: Spec, call: Call) -> Value:
    take_parameters(m, call.argument(0, "parameters"), call.site_of(0, "parameters"), call.site, "clipping")
    record(m, Act.CLIP, call.site)
    return UNKNOWN


def register(registry: Registry) -> None:
    registry.family(_clip, "clipping")
