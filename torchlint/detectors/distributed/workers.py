"""What a loader's workers, and its pinning, do with a dataset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.detectors.distributed.samplers import ITERABLE_DATASET
from torchlint.flow.events import Event, Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.containers import Container
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.devices import Placement, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.training.data_loaders import Loader
from torchlint.source import tree

_STARTS_AFRESH = {"spawn", "forkserver", "multiprocessing_context"}
_MAY_SHARD = {"get_worker_info", "worker_init_fn", "random", "randint", "rand", "randn", "shuffle", "choice"}
_GENERATORS = ("numpy.random.default_rng", "numpy.random.RandomState", "random.Random")


@dataclass(frozen=True)
class GpuDataLoaded(Event):
    guard: Guard
    placement: Placement
    option_guard: Guard
    is_pinned: bool  # else it is read by workers


@dataclass(frozen=True)
class WorkersRepeatEachOther(Event):
    guard: Guard
    cause: Note
    is_generator: bool


def _loader_made(m: Machine, event: Called) -> None:
    loader, call = event.receiver, event.call
    if not isinstance(loader, Loader):
        return
    if loader.has_workers != NEVER and not call.passes("worker_init_fn"):
        for guard, dataset in cases(m, call.named("dataset"), Instance):
            several = compare(m, call.named("num_workers"), ">", Const(1))
            if repeated := _repetition(m, dataset):
                m.emit(WorkersRepeatEachOther(m.scene(call.site), m.logic.both(guard, several), *repeated))
    forks = NEVER if _STARTS_AFRESH & m.source.mentions() else loader.has_workers
    for guard, tensor in _tensors_in(m, loader.sample, 2):
        for when, placement in cases(m, tensor.placement, Placement):
            away = m.logic.all_of(guard, when, off_the_cpu(m, placement.place))
            for option, is_pinned in ((loader.pins, True), (forks, False)):
                m.emit(GpuDataLoaded(m.scene(call.site), away, placement, option, is_pinned))


def _repetition(m: Machine, dataset: Instance) -> tuple[Note, bool] | None:
    if dataset.cls is None or dataset.cls.has_unknown_base:
        return None
    words = {word for cls in dataset.cls.ancestry(m) for word in cls.scope.source.mentions(cls.syntax)}
    method = dataset.cls.find(m, "__iter__" if ITERABLE_DATASET in dataset.cls.external_bases else "__getitem__")
    if not isinstance(method, Function) or "get_worker_info" in method.scope.source.mentions():
        return None
    if method.syntax.name == "__iter__":
        # A stream that it is handed may shard itself.
        loops = (each for each in method.syntax.walk() if isinstance(each, tree.For | tree.Clause))
        is_self_contained = not any(isinstance(each, Instance) for each in dataset.cells.values()) and any(
            method.scope.source.mentions(loop.iterable) & {"range"} or "open" in words for loop in loops
        )
        shards = _MAY_SHARD & words or not is_self_contained or len(dataset.cls.external_bases) > 1
        return None if shards else (Note(method.site, "every worker runs all of this"), False)
    used = method.scope.source.mentions(method.syntax)
    for name, value in dataset.cells.items():
        stores = method.scope.source.module.attribute_stores.get(str(name), ())
        is_a_generator = MADE_BY.of(value) in _GENERATORS
        if (
            is_a_generator
            and _draws(dataset, method, name)
            and len(stores) == 1
            and "seed" not in used
            and stores[0].value
        ):
            return Note(method.site.at(stores[0].value), "every worker gets a copy of this generator"), True
    return None


def _draws(dataset: Instance, method: Function, generator: object) -> bool:
    """Whether the method uses the generator, other than under a setting that this dataset has off."""
    source = method.scope.source
    off = {name for name, value in dataset.cells.items() if isinstance(value, Const) and not value.value}
    uses = (each for each in method.syntax.walk() if isinstance(each, tree.Attribute) and each.name == generator)
    branches = ([each for each in source.ancestors(use) if isinstance(each, tree.If | tree.IfExp)] for use in uses)
    return any(not any(off & source.mentions(each.test) for each in around) for around in branches)


def _tensors_in(m: Machine, value: Value, depth: int) -> Iterator[tuple[Guard, Tensor]]:
    for guard, each in m.alternatives(as_tensors(m, value)):
        if isinstance(each, Tensor):
            yield guard, each
        elif isinstance(each, Container) and depth:
            for item in getattr(each, "entries", {}).values() or each.elements(m).items:
                yield from ((m.logic.both(guard, when), tensor) for when, tensor in _tensors_in(m, item, depth - 1))


def register(registry: Registry) -> None:
    registry.on(Called, _loader_made, "__init__")
