"""`DataParallel` and `DistributedDataParallel`, which hide the model that they wrap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.library import External
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Value, certainty
from torchlint.flow.values.symbols import Symbol
from torchlint.library import tables
from torchlint.library.autograd import is_grad_disabled
from torchlint.library.conversions import CASTS
from torchlint.library.devices import DTYPES
from torchlint.library.events import Mapped
from torchlint.library.modules import ON_RUN, Module
from torchlint.library.moves import mapped_members
from torchlint.library.places import UNSEEN, Placement, cases
from torchlint.library.ranks import used_as_gpu_index
from torchlint.library.timeline import Act, Timeline, record, reviews
from torchlint.library.traits import KnownDType
from torchlint.library.world import State, models, world
from torchlint.library.wrappers import Wrapper, wrapped_argument
from torchlint.source import tree

DATA_PARALLEL, DISTRIBUTED = "torch.nn.DataParallel", "torch.nn.parallel.DistributedDataParallel"
_BYPASS = "past the wrapper"


@dataclass(frozen=True)
class WrapperLacksAttribute(Event):
    name: str
    wrapper: Parallel
    receiver: Site

    @property
    def may_be_assigned(self) -> bool:
        """Code that wasn't followed may have put it on the wrapper."""
        stores = self.scene.site.source.module.attribute_stores.get(self.name, ())
        return not self.wrapper.is_unmodified and any(not store.is_on_self for store in stores)


@dataclass(frozen=True)
class WrappedOnTheCpu(Event):
    guard: Guard
    names_gpus: Guard
    placement: Placement

    @property
    def is_never_moved(self) -> bool:
        """A move that needs a GPU, or a flag for one, is taken to happen in a distributed run."""
        return not self.scene.is_possible(-self.scene.logic.either(-self.names_gpus, self.guard))


@dataclass(frozen=True)
class SynchronizationLost(Event):
    trace: Trace
    is_cast: bool


@dataclass(frozen=True)
class SpreadModelDistributed(Event):
    """`accelerator` may show, even later, that it expects several processes."""

    mapped: Sequence[Mapped]
    is_distributed: Guard
    accelerator: Symbol | None
    raises: bool  # DDP itself takes a split model, unless it is given `device_ids`


class Parallel(Wrapper):
    """It sends the inputs to the model's GPUs itself."""

    __slots__ = ("kind", "unwrapped_when")

    def __init__(self, m: Machine, call: Call, kind: str) -> None:
        super().__init__(m, call.site, wrapped_argument(m, call, "module"), "module")
        self.kind = kind
        self.unwrapped_when: list[Guard] = []

    def _lacks(self, name: str) -> bool:
        own = tables.DISTRIBUTED_ATTRIBUTES if self.kind == DISTRIBUTED else tables.DATA_PARALLEL_ATTRIBUTES
        return not name.startswith(("_", "register_")) and name not in own and name not in tables.MODULE_ATTRIBUTES

    def _read(self, m: Machine, name: str, site: Site | None) -> None:
        entry = (*m.callers, m.frame)[:2][-1].function
        if entry and entry.owner and entry.syntax.name in world(m).constructor_methods - {"__init__"}:
            return  # `__init__` calls this method, perhaps before it wraps the model
        match site:
            case Site(_, tree.Attribute(receiver) | tree.Call(tree.Attribute(receiver))) if self._lacks(name):
                m.emit(WrapperLacksAttribute(m.scene(site), name, self, site.at(receiver)))

    def _has_dtype(self, m: Machine, name: str) -> bool:
        return any(dtype.name == name for _, dtype in cases(m, self.holders(m)[0].value.cell(State.DTYPE), KnownDType))

    def member(self, m: Machine, name: str) -> Value | None:
        if name == "module":
            self.unwrapped_when.append(m.path)
        return super().member(m, name)

    def type_of(self, m: Machine) -> Value:
        return External(self.kind)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return certainty(name == self.kind) if name in (DATA_PARALLEL, DISTRIBUTED) else super().is_instance(m, name)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return certainty(name in self.cells or not self._lacks(name))

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        self._read(m, name, m.reading(name))
        return super().inherited_attribute(m, name) if self._lacks(name) else UNKNOWN

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "forward" and call.is_written:
            self._read(m, name, call.site)
        if name in CASTS and self.kind == DISTRIBUTED and name != "float" and not self._has_dtype(m, DTYPES[name]):
            m.emit(
                SynchronizationLost(
                    m.scene(call.site), (Note(self.site, "this hooks the parameters as they are"),), True
                )
            )
        return UNKNOWN if name in ("no_sync", "join") else super().inherited_method(m, name, call)

    def forward(self, m: Machine, call: Call) -> Value:
        return UNKNOWN


def spread_over_processes(
    m: Machine, model: Value, site: Site, accelerator: Symbol | None, ddp: Call | None = None
) -> None:
    has_group = ALWAYS if ddp else m.when(world(m).cell(State.BACKEND), lambda each: certainty(isinstance(each, Const)))
    for guard, module in cases(m, model, Module):
        with m.assuming(guard):
            if mapped := [each for each in mapped_members(m, module.members(m)) if each.dispatch.prefers_first_gpu]:
                m.emit(
                    SpreadModelDistributed(
                        m.scene(site),
                        mapped,
                        has_group,
                        accelerator,
                        not ddp or ddp.argument(1, "device_ids") is not ABSENT,
                    )
                )


@models(DISTRIBUTED)
def _distributed(m: Machine, call: Call) -> Value:
    wrapper, gpus = Parallel(m, call, DISTRIBUTED), call.argument(1, "device_ids", NONE)
    spread_over_processes(m, wrapper.wrapped, call.site, None, call)
    for guard, given in m.alternatives(gpus):
        for index in given.elements(m).items[:1]:
            for when, option in m.alternatives(index):
                used_as_gpu_index(m, m.logic.both(guard, when), option, call.site)
    names_gpus = m.when(gpus, lambda each: certainty(each.elements(m).exact and each.elements(m).items))
    for guard, holder, _ in wrapper.holders(m)[:1]:
        for when, placement in cases(m, holder.placement, Placement):
            if placement.place.kind == "cpu" and not placement.chosen:
                m.emit(WrappedOnTheCpu(m.scene(call.site), m.logic.both(guard, when), names_gpus, placement))
    return wrapper


@models(DATA_PARALLEL)
def _data_parallel(m: Machine, call: Call) -> Value:
    wrapper = Parallel(m, call, DATA_PARALLEL)

    def maybe_moved(placement: Value) -> Value:  # with a single GPU, the wrapper moves the model there
        if isinstance(placement, Placement) and placement.place.kind == "cpu":
            return UNKNOWN if placement.chosen else Placement(UNSEEN, ())
        return placement

    for _, member, _ in wrapper.members(m):
        m.write(member, State.PLACEMENT, m.replace(member.cells[State.PLACEMENT], maybe_moved))
    return wrapper


def _run(m: Machine, model: Module, call: Call) -> None:
    match call.site.node:
        case tree.Call(tree.Attribute(tree.Name() as name, "module")) if is_grad_disabled(m) == NEVER:
            for guard, wrapper in cases(m, m.evaluate(name), Parallel):
                if wrapper.kind == DISTRIBUTED:
                    record(m, Act.RUN, call.site, UNKNOWN, target=wrapper, guard=guard, name=_BYPASS)


@reviews
def _trained_past_the_wrapper(timeline: Timeline) -> Iterator[Event]:
    for run in timeline.of(Act.RUN):
        wrapper = run.target
        if run.name != _BYPASS or not isinstance(wrapper, Parallel) or timeline.of(Act.COLLECTIVE):
            continue
        backward = timeline.next(run, Act.BACKWARD)
        if (
            backward
            and backward.passes == run.passes
            and not any(each.subject is wrapper for each in timeline.of(Act.RUN))
        ):
            yield SynchronizationLost(run.scene, (backward.note("so each process keeps its own gradients"),), False)


ON_RUN.append(_run)
