"""What a `device_map` argument does to a model."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Definite, Value, is_none
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.world import State
from torchlint.library.facts.big_models import Dispatch
from torchlint.library.facts.devices import DISPATCHED, Placement
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.devices import Device, as_device, placed
from torchlint.source import tree

STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")


def apply_device_map(m: Machine, model: Module, device_map: Value, call: Call, written: Site | None) -> None:
    """Applies a `device_map` argument to the model."""
    for guard, option in m.alternatives(device_map):
        if option is not ABSENT and not is_none(option):
            with m.assuming(guard):
                mapped, placement = _read_map(m, option, call, written)
                for _, member, _ in model.members(m):
                    m.write(member, State.PLACEMENT, placement)
                m.write(model, State.DISPATCH, mapped)


def _read_map(m: Machine, device_map: Value, call: Call, written: Site | None) -> tuple[Value, Value]:
    site = written.parent if written else call.site
    if isinstance(device_map, InferredMap) or (isinstance(device_map, Const) and device_map.value in STRATEGIES):
        name = f'`device_map="{device_map.value}"`' if isinstance(device_map, Const) else "an inferred device map"
        trace = (*_origin(device_map, site), Note(site, "may spread the layers over GPUs, CPU and disk"))
        is_usual = isinstance(device_map, Const) and "max_memory" not in call.keywords
        is_usual = is_usual and m.constant(device_map) != "balanced_low_0"
        mapped = Dispatch(trace, name, may_spread=True, may_offload=True, prefers_first_gpu=is_usual)
        return mapped, Placement(DISPATCHED, trace, chosen=True)
    targets = list(device_map.entries.values()) if isinstance(device_map, Dict) else [device_map]
    if (isinstance(device_map, Dict) and device_map.is_open) or not targets:
        return UNKNOWN, UNKNOWN
    if len(targets) == 1:
        return _single_device(m, targets[0], call, site, written)
    names = {str(m.constant(target)).removeprefix("cuda:") for target in targets if m.constant(target) is not UNKNOWN}
    if len(names) < 2:
        return UNKNOWN, UNKNOWN
    offloads = bool(names & {"cpu", "disk"})
    trace = (Note(site, "offloads some of the layers" if offloads else "spreads the layers over several GPUs"),)
    return Dispatch(trace, "a map over several devices", may_spread=True, may_offload=offloads), UNKNOWN


def _single_device(m: Machine, target: Value, call: Call, site: Site, written: Site | None) -> tuple[Value, Value]:
    def describe(option: Value) -> Value:
        if not (isinstance(option, Const) and option.value == "cuda") and not (
            isinstance(option, Device) and option.lacks_index
        ):
            return UNKNOWN
        trace = (*_origin(option, site), Note(site, "maps the model to a GPU with no index"))
        is_literal = (
            written is not None
            and not _origin(option, site)
            and not isinstance(written.node, tree.Name | tree.Attribute)
            and target is option
        )
        return Dispatch(trace, '`device_map="cuda"`', lacks_index=True, written=written if is_literal else None)

    # An unknown map may be a strategy, so it says nothing about the device.
    known = m.replace(target, lambda each: Const("?") if type(each) is Symbol or each is UNKNOWN else each)
    placement = placed(m, as_device(m, known, "device_map", call), site, "the model is loaded on {}", UNKNOWN)
    return m.replace(target, describe), placement


def _origin(value: Value, use: Site) -> Trace:
    """Where a setting comes from, unless it is written in the argument itself."""
    trace = value.trace if isinstance(value, Const | InferredMap) else ()
    is_inside = (
        trace and trace[0].site.source is use.source and use.node.start <= trace[0].site.node.start < use.node.end
    )
    return () if is_inside else trace


class InferredMap(Definite):
    __slots__ = ("trace",)

    def __init__(self, site: Site) -> None:
        self.trace: Trace = (Note(site, "this map depends on the memory that is free"),)
