"""A model that a loop brings to the CPU, as to save it, and then goes on running."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.flow.events import Event, Remark, Scene, Site
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Timeline
from torchlint.library.core.world import State
from torchlint.library.events import Called, Converted, review
from torchlint.library.facts.devices import CPU, Moved, Placement, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.unseen_results import placement_of_data
from torchlint.source import tree
from torchlint.source.references import Code

_COUNT = ("builtins.range", "builtins.enumerate", "itertools.count", "tqdm.trange")


class ModelLeftOnTheCpu(Event):
    """The scene is the move."""

    run: DevicesMet
    is_model_seen: bool


class _UnknownModelRun(Remark):
    met: DevicesMet


class _LiveModelMoved(Remark):
    """It was there before the loop, so the next pass gets the same one."""


def _converted(m: Machine, event: Converted) -> None:
    model = event.subject
    if isinstance(model, Module) and m.passes and (model.stands_for or model.serial < m.passes[-1].loop.first_serial):
        m.emit(_LiveModelMoved(m.scene(event.call.site)))


def _run(m: Machine, event: Called) -> None:
    model, call = event.receiver, event.call
    module = model.cells.get(State.AS_MODULE) if isinstance(model, Symbol) and m.passes else None
    if not isinstance(module, Module) or not IS_MODULE.holds(model):
        return
    for guard, moved in cases(m, module.placement, Moved):
        given = placement_of_data(m, call.argument(0, default=UNKNOWN)) if moved.place == CPU else UNKNOWN
        for when, data in cases(m, given, Placement):
            elsewhere = Operand(call.site_of(0), m.logic.both(when, off_the_cpu(m, data.place)), data, False)
            met = DevicesMet(m.scene(call.site), Operand(None, guard, moved, True), elsewhere, None, False, False)
            m.emit(_UnknownModelRun(met.scene, met))


def _left_on_the_cpu(timeline: Timeline) -> Iterator[Event]:
    logic = timeline.logic
    live = {each.scene.site for each in timeline.events if isinstance(each, _LiveModelMoved)}
    for event in timeline.events:
        met = event.met if isinstance(event, _UnknownModelRun) else event
        if not isinstance(met, DevicesMet) or not isinstance(met.on_cpu.placement, Moved):
            continue
        move, place = met.on_cpu.placement.scene, met.elsewhere.placement.place
        if move is None or move.site not in live:
            continue
        if met.on_cpu.is_model and place.is_device and place.kind != "caller" and _may_recur(move, met.scene):
            both_happen = logic.all_of(move.path, met.scene.path, met.elsewhere.guard)
            if both_happen != NEVER and logic.implies(both_happen, met.on_cpu.guard):
                yield ModelLeftOnTheCpu(move, met, is_model_seen=met is event)


def _may_recur(move: Scene, run: Scene) -> bool:
    """Whether one loop holds both, and the move isn't kept for its last pass."""
    around_the_run = {each for site in (run.site, *run.callers) for each in site.source.ancestors(site.node)}
    sites = (move.site, *move.callers)
    around = [site.at(each) for site in sites for each in site.source.ancestors(site.node)]
    loops = [each for each in around if isinstance(each.node, tree.For | tree.While) and each.node in around_the_run]
    counters = {name for each in loops for name in _counters(each)}
    tests = [test for site in sites for test in site.tests if not _is_periodic(test)]
    return bool(loops) and not any(counters & test.variables() for test in tests)


def _counters(loop: Site) -> set[str]:
    counted = [
        each.target
        for each in loop.node.walk()
        if isinstance(each, tree.AugAssign) and isinstance(each.value, tree.Constant)
    ]
    if isinstance(loop.node, tree.For) and loop.at(loop.node.iterable).code.refers_to(*_COUNT):
        counted.append(loop.node.target)
    return {name for each in counted for name in loop.at(each).code.variables()}


def _is_periodic(test: Code) -> bool:
    return any(isinstance(each, tree.Binary) and each.operator == "%" for each in test.node.walk())


def register(registry: Registry) -> None:
    registry.on(Converted, _converted)
    review(registry, _left_on_the_cpu)
    registry.on(Called, _run, "__call__")
