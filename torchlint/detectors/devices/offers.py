"""The signs that code is meant to run without a GPU, or on any device."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.events import Remark, Site
from torchlint.flow.logic import NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import DeviceNamed, Placed
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.devices import Device, named_device
from torchlint.source import tree
from torchlint.source.uses import later_reads


class DeviceOffered(Remark):
    """Something is put on a device that needn't be a GPU: the CPU if there is none, or whatever a `setting` names."""

    setting: Place | None


def _placed(m: Machine, event: Placed) -> None:
    placement, site = event.placement if event.is_requested else UNKNOWN, event.site
    places = [(guard, each.place) for guard, each in cases(m, placement, Placement) if each.chosen]
    if len(places) == 1 and _is_a_setting(places[0][1]):
        m.emit(DeviceOffered(m.scene(site), places[0][1]))
    else:
        _note_fallback(m, places, site)


def _is_a_setting(place: Place) -> bool:
    return place.kind == "symbolic" and not place.is_device_of_unknown


def _note_fallback(m: Machine, places: Sequence[tuple[Guard, Place]], site: Site) -> None:
    """A fallback is the CPU for want of a GPU. An option that only picks the CPU, as for offloading, is none."""
    logic, has_gpu = m.logic, world(m).has(m, "cuda")
    cpu, cuda = (logic.any_of(*(guard for guard, place in places if place.kind == kind)) for kind in ("cpu", "cuda"))
    settings = (logic.without(each, Atom.HARDWARE) for each in (logic.both(cpu, -has_gpu), logic.both(cuda, has_gpu)))
    if logic.all_of(*settings) != NEVER:
        with m.assuming(cpu):
            m.emit(DeviceOffered(m.scene(site), None))


def _device_made(m: Machine, event: DeviceNamed) -> None:
    match event.call.site.parent.node:
        case tree.Assign([tree.Name(variable)]) as kept if later_reads(event.call.site.source, kept, variable) == []:
            return
        case tree.ExprStmt():
            return
    devices = ((guard, named_device(name)) for guard, name in cases(m, event.value, Const))
    _note_fallback(m, [(guard, each.place) for guard, each in devices if isinstance(each, Device)], event.call.site)


def register(registry: Registry) -> None:
    registry.on(Placed, _placed)
    registry.on(DeviceNamed, _device_made, "torch.device")
