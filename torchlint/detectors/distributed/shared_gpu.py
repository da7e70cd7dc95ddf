"""Several processes on one machine that all put their model on the same GPU."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.events import Event, Remark, Scene, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.distributed.collectives import START
from torchlint.library.distributed.parallel import Parallel
from torchlint.library.events import Called, Converted, EntryPointEnded
from torchlint.library.facts.devices import CPU, Moved, Place
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.devices import Device
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, dotted_names

_CHOOSE_A_GPU = ("torch.cuda.set_device", "torch.accelerator.set_device_index", "torch.accelerator.device_index")
_ON_A_GPU = "torch.cuda.device"  # a search for it also finds `torch.device`
_VISIBLE = "CUDA_VISIBLE_DEVICES"


class GpuShared(Event):
    """The scene is the call of DDP."""

    trace: Trace
    is_the_current_one: bool  # which `set_device` changes

    def is_evident(self, project: Project) -> bool:
        files = project.running_with(self.scene.site.source, rf"set_device|device_index|cuda\.device\b|{_VISIBLE}")
        if files is None or any(map(_may_hide_gpus, files)):
            return False
        return not (self.is_the_current_one and any(map(_may_choose_a_gpu, files)))


@per_source
def _may_hide_gpus(source: Source) -> bool:
    statements = (source.statement(each) for each in Code.of(source).references("os.environ"))
    return any(getattr(node, "value", None) == _VISIBLE for each in statements for node in each.walk())


@per_source
def _may_choose_a_gpu(source: Source) -> bool:
    file = Code.of(source)
    functions = [each for name in _CHOOSE_A_GPU for each in file.references(name)]
    functions += (each for each in file.references(_ON_A_GPU) if _ON_A_GPU in dotted_names(source, each))
    calls = (source.parents[each] for each in functions)
    return not all(map(_is_given_a_constant, (*calls, *file.calls_of("set_device"))))


def _is_given_a_constant(call: tree.Node) -> bool:
    return isinstance(call, tree.Call) and [type(each.value) for each in call.arguments] == [tree.Constant]


class _MovedToTheCurrentGpu(Remark):
    guard: Guard


class _Wrapped(Remark):
    placements: Sequence[tuple[Guard, Value]]


class _GpuSettled(Remark):
    """The group has one process, or is told its GPU."""


def _converted(m: Machine, event: Converted) -> None:
    if isinstance(event.subject, Module) and State.GROUP in world(m).cells:
        is_bare = event.name == "cuda" and not event.call.values()
        named = m.when(event.conversion.device, lambda each: certainty(isinstance(each, Device) and each.lacks_index))
        m.emit(_MovedToTheCurrentGpu(m.scene(event.call.site), ALWAYS if is_bare else named))


def _started(m: Machine, event: Called) -> None:
    if m.constant(event.call.named("world_size")) == 1 or event.call.passes("device_id"):
        m.emit(_GpuSettled(m.scene(event.call.site)))


def _wrapped(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Parallel) and State.GROUP in world(m).cells:
        m.emit(_Wrapped(m.scene(event.call.site), m.alternatives(event.receiver.first_placement(m))))


def _ended(m: Machine, ended: EntryPointEnded) -> None:
    events = ended.timeline.events
    wrapped = [each for each in events if isinstance(each, _Wrapped)]
    if not wrapped or any(isinstance(each, _GpuSettled) for each in events) or not _shares_a_machine(m):
        return
    bare = {each.scene.site: each.guard for each in events if isinstance(each, _MovedToTheCurrentGpu)}
    for each in wrapped:
        match [case for case in each.placements if getattr(case[1], "place", None) != CPU]:
            case [(guard, Moved(Place("cuda", gpu), trace, scene=Scene() as move))]:
                is_current = m.logic.implies(m.logic.both(guard, each.scene.path), bare.get(move.site, NEVER))
                if gpu is not None or is_current:
                    m.events.append(GpuShared(each.scene, trace, gpu is None))


def _shares_a_machine(m: Machine) -> bool:
    """Else a scheduler may well show each process a single GPU."""
    return "LOCAL_RANK" in world(m).environment or m.code(m.source).refers_to("torch.multiprocessing.spawn")


def register(registry: Registry) -> None:
    registry.on(Converted, _converted)
    registry.on(Called, _started, START)
    registry.on(Called, _wrapped, "__init__")
    registry.on(EntryPointEnded, _ended)
