"""A tensor that a factory fills on the CPU, only for it to be copied to another device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Obj, options
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import Converted
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.tensor.devices import Device
from torchlint.library.tensor.tensors import Tensor

Numbers = Literal["same", "rounded", "random"]


SENDS = ("to", "cuda")


# What each gives on another device. `torch.tensor` isn't here: its data starts on the CPU either way.
FACTORIES: dict[str, Numbers] = {
    **dict.fromkeys(("zeros", "ones", "full", "empty", "eye"), "same"),
    **dict.fromkeys(("arange", "linspace", "logspace"), "rounded"),
    **dict.fromkeys(("rand", "randn", "randint", "randperm"), "random"),
}


# With one of these, the factory on another device fails or does something else.
_NEEDS_THE_CPU = frozenset(["generator", "pin_memory", "requires_grad", "device"])


class MovedAtOnce(Event):
    factory: Site
    name: str
    numbers: Numbers
    targets: Sequence[Place]
    names_a_device: bool  # on every path, so that the argument would do for `device=`


def _converted(m: Machine, event: Converted) -> None:
    tensor, conversion, call = event.subject, event.conversion, event.call
    if (
        not isinstance(tensor, Tensor)
        or not call.is_written
        or not tensor.operation
        or tensor.operation.site != call.site.receiver
    ):
        return
    factory, placement = tensor.operation.site, tensor.placement
    name = m.external_calls.get(factory.node, "").removeprefix("torch.")
    if name not in FACTORIES or not isinstance(placement, Placement) or placement.place.kind != "cpu":
        return
    if placement.chosen or any(each.keyword in _NEEDS_THE_CPU for each in getattr(factory.node, "arguments", ())):
        return
    counts = name == "arange" and isinstance(tensor.dtype, KnownDType) and tensor.dtype.name == "int64"
    given = options(m.narrow(call.argument(0, "device")))
    is_like_a_tensor = any(isinstance(each, Obj) and State.PLACEMENT in each.cells for each in given)
    m.emit(
        MovedAtOnce(
            m.scene(call.site),
            factory,
            name,
            "same" if counts else FACTORIES[name],
            [place for _, place in conversion.targets if place.kind != "cpu"],
            not is_like_a_tensor and all(isinstance(each, Device) for each in options(conversion.device)),
        )
    )


def register(registry: Registry) -> None:
    registry.on(Converted, _converted, *SENDS)
